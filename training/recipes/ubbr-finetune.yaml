# The shipped weights, adapted to your own boxes. It needs no download.
base: ubbr-fast
train:
  init: ubbr-fast
  lr: 3.0e-4
  trunk_lr: 5.0e-5
  warmup_steps: 30
  steps: 1500
  minutes: null
  epoch_steps: 150
