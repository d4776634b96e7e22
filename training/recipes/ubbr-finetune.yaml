# The shipped weights, adapted to your own boxes. It needs no download.
base: ubbr-fast
closeup:
  first_looks: 32
  second_looks: 4
boxes: # Selective Search would take longer than the training.
  kinds: {exact: 0.2, near: 0.21, sloppy: 0.18, shaky: 0.05, crowd: 0.13, scaled: 0.09, rough: 0.14}
data:
  noisy_labels: true
  drawn: 0.15 # Drawn scenes keep the model from forgetting what an exact box looks like.
  val_images: 60
  restyle: 0.15
  paste: 0
train:
  init: ubbr-fast
  lr: 3.0e-4
  trunk_lr: 7.0e-5
  warmup_steps: 20
  batch_size: 1
  steps: 1500
  minutes: null
  epoch_steps: 150
