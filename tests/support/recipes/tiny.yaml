# Small enough to learn drawn shapes in seconds, with nothing to download.
base: ubbr-fast
model:
  trunk: test_resnet
  trunk_args: {}
  levels: [1, 2]
  skip: []
  neck_width: 16
  neck_stride: 4
  head_width: 16
  roi_size: 10
  short_side: 64
  max_side: 256
closeup:
  enabled: false
proposer:
  enabled: false
boxes:
  per_object: 8
  per_image: 32
  far_boost: 1
  kinds: {rough: 0.55, sloppy: 0.17, near: 0.16, exact: 0.12}
data:
  min_side: 4
  set_balance: 0
  drawn: 0
  restyle: 0
  quarter_turn: 0
  transpose: 0.08
  scales: [1.0]
  min_crop: 0.6
  square: false
  degrade: 0.1
  paste: 0
train:
  init: random
  lr: 5.0e-3
  trunk_lr: 2.0e-3
  freeze_stride: 0
  freeze_depthwise: false
  batch_size: 4
  warmup_steps: 10
  steps: 300
  minutes: null
  epoch_steps: 100
refine:
  iterations: 3
  settle_iou: 0.95
  min_side: 0
