# All parts of the model that ships. Its batches and budget are sized for a CPU.
model:
  trunk: mobilenetv3_large_100.ra_in1k
  levels: [1, 2, 3, 4]
  skip: [blocks.5.2, blocks.6] # These hold a third of the backbone's weights.
  neck_width: 48
  neck_stride: 8
  head: edge
  head_width: 64
  roi_size: 14
  context: 2.0
  short_side: 320
  max_side: 1280
closeup:
  enabled: true
  trunk: mobilenetv3_large_100.ra_in1k
  levels: [1, 2, 3]
  skip: [blocks.5, blocks.6]
  size: 96
  context: 1.7
  neighbours: 6
  width: 112
  layers: 3
  map_width: 32
  first_looks: 28
  second_looks: 8
  looks_per_image: 4
proposer:
  enabled: true
boxes:
  per_object: 16
  per_image: 16
  # The paper trains only on rough boxes, which teaches a model to move every box, even a correct one.
  # Only about one image in five has Selective Search boxes, so their weight is high.
  kinds: {exact: 0.2, near: 0.21, sloppy: 0.16, shaky: 0.05, crowd: 0.15, scaled: 0.07, rough: 0.2, proposal: 1.5}
  far_boost: 5
data:
  class_balance: 0.3
  set_balance: 0.15
  drawn: 0.2
  min_side: 10
  val_images: 100
  search_images: 1400
  flip: 0.5
  quarter_turn: 0.15
  min_crop: 0.75
  square: true
  degrade: 0.4
  restyle: 0.2
  paste: 0.2
train:
  optimizer: adamw
  lr: 1.0e-3
  trunk_lr: 2.5e-4
  weight_decay: 0.05
  clip_norm: 10.0
  freeze_stride: 4
  freeze_depthwise: true # Their weight gradients are very slow on a CPU.
  schedule: cosine
  warmup_steps: 60
  batch_size: 3
  steps: 100000
  minutes: 360
  epoch_steps: 600
refine: # Chosen on the tuning images.
  iterations: 1
  settle_iou: 0.85
  min_side: 16
  min_far: 0.15
  second_opinion: 8.0
  caution: 3.0
  spoil_cost: 2.0
  min_gain: 0.005
  priors:
    default: {exact: 0.27, near: 0.31, sloppy: 0.17, shaky: 0.01, crowd: 0.07, scaled: 0.05, rough: 0.07, proposal: 0.05}
    rough: {exact: 0.01, near: 0.02, sloppy: 0.03, shaky: 0.05, crowd: 0.02, scaled: 0.04, rough: 0.5, proposal: 0.33}
    loose: {exact: 0.03, near: 0.06, sloppy: 0.8, shaky: 0.02, crowd: 0.03, scaled: 0.03, rough: 0.02, proposal: 0.01}
    close: {exact: 0.3, near: 0.58, sloppy: 0.02, shaky: 0.02, crowd: 0.05, scaled: 0.01, rough: 0.01, proposal: 0.01}
