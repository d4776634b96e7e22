# TS²C on a frozen DINOv2. No model that has seen a box has a part in its training.
task: detect
model:
  trunk: facebook/dinov2-small
  short_side: 252
  max_side: 420
  head: contrast
  map_width: 96
  dilation: 0
  projection: 64
  bin_width: 8
  roi_size: 8
  context: 1.3333 # The inner 6 of the 8 bins cover the box.
  head_width: 128
  dropout: 0.1
data:
  proposals: regions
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
  steps: 2000
  lr: 2.0e-3
mining:
  spread: true
  pool: 50 # A tenth of the proposals, as in the paper.
detector:
  steps: 3000
  lr: 2.0e-3
  heads_lr: 1
  proposals: 100
  say: 15
  trim: 0.6
retrain:
  steps: 4000
  lr: 2.0e-3
  runners_up: 0.5
  proposals: 48
  vote: true
detect:
  nms_iou: 0.3
  proposals: 100
  objectness_weight: 0.5
