# The shipped model's first stage and objectness head, trained further. The close-up stage stays as it is.
base: ubbr-fast
boxes:
  per_image: 16
  kinds: {rough: 0.42, proposal: 0.22, sloppy: 0.12, near: 0.13, exact: 0.11}
  far_boost: 1
data:
  scales: [0.9, 1.0, 1.1]
  min_crop: 0.75
  paste: 0.1
  val_images: 150
train:
  init: ubbr-fast
  freeze_closeup: true
  lr: 1.5e-3
  trunk_lr: 3.0e-4
  clip_norm: 5.0
  warmup_steps: 100
  batch_size: 5
  minutes: 76
  epoch_steps: 1200
