# Every stage of ts2c-labels-alone, small enough to learn drawn things in seconds. Its backbone is set to tests/stored/v3/trunk.
base: ts2c-labels-alone
model:
  short_side: 128
  max_side: 256
  map_width: 32
  projection: 12
  bin_width: 2
  head_width: 64
train:
  warmup_steps: 5
classifier:
  steps: 150
  lr: 2.0e-2
  top: 0.05
segmenter:
  steps: 150
  lr: 5.0e-3
mining:
  pool: 20
detector:
  steps: 300
  lr: 5.0e-3
  proposals: 40
retrain:
  steps: 400
  lr: 5.0e-3
  proposals: 32
detect:
  proposals: 50
