# TS²C from labels alone, on Selective Search boxes and larger images. Slower than ts2c-labels-alone, but better.
task: detect
model:
  trunk: facebook/dinov2-small
  short_side: 336
  max_side: 560
  map_width: 96
  dilation: 0
  projection: 96
  bin_width: 8
  roi_size: 7
  context: 1.4
  head_width: 256
  dropout: 0
train:
  optimizer: adamw
  schedule: cosine
  weight_decay: 0.05
  warmup_steps: 50
  batch_size: 2
  epochs: 10 # This limit shortens only runs on small datasets, which gain nothing from more steps.
classifier:
  steps: 5000
  lr: 2.0e-3
  top: 0.2
masks:
  foreground: 0.4
  background: 0.4
segmenter:
  steps: 2500
  lr: 2.0e-3
mining:
  spread: true
detector:
  steps: 4000
  lr: 2.0e-3
  heads_lr: 1
  proposals: 150
  say: 30
retrain:
  steps: 8000
  lr: 2.0e-3
  ignore_iou: 0.1
  runners_up: 0.5
  proposals: 128
