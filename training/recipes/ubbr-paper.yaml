# UBBR as its paper has it (sections 3 and 4.2). Lines marked "ours" fill in what the paper leaves out.
model:
  trunk: resnet101.tv_in1k
  levels: [3] # conv4
  head: linear
  head_width: 1024 # ours
  roi_size: 7 # ours
  short_side: 600
  max_side: 1000 # ours
boxes:
  alpha: 0.35
  beta: 0.5
  t: 0.3
  per_object: 50
  kinds: {rough: 1}
data:
  val_images: 100 # ours
train:
  loss: iou
  optimizer: sgd
  lr: 1.0e-3
  trunk_lr: 1.0e-3
  weight_decay: 5.0e-4
  schedule: plateau
  patience: 2 # ours, as is all below
  epoch_steps: 5000
  batch_size: 1
  freeze_stride: 4
  clip_norm: 10
refine:
  iterations: 3
