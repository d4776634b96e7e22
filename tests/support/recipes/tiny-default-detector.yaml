# ts2c-voc07, small enough to learn drawn things in seconds. Its backbone is set to tests/stored/v3/trunk.
base: ts2c-voc07
model:
  short_side: 128
  max_side: 256
  projection: 12
  bin_width: 2
  head_width: 64
train:
  warmup_steps: 5
detector:
  steps: 200
  lr: 5.0e-2
  proposals: 20
retrain:
  steps: 300
  lr: 1.0e-2
  proposals: 24
detect:
  proposals: 50
