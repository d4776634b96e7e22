# The shipped weights, adapted to your own boxes. It needs no download.
base: ubbr-fast
closeup:
  first_looks: 6
  second_looks: 2
data:
  val_images: 300
  search_images: 1000
  paste: 0
train:
  init: ubbr-fast
  lr: 2.0e-4
  trunk_lr: 4.0e-5
  freeze_depthwise: true # Their weight gradients are very slow on a CPU.
  warmup_steps: 30
  batch_size: 4
  steps: 1500
  minutes: null
  epoch_steps: 150
