# ubbr-fast, sized for one data-centre GPU. It is unverified: it has had only a few CPU steps.
base: ubbr-fast
closeup:
  first_looks: 16
  second_looks: 6
boxes:
  per_object: 32
  per_image: 32
train:
  lr: 2.0e-3
  trunk_lr: 5.0e-4
  freeze_stride: 0
  freeze_depthwise: false
  freeze_norm: false
  warmup_steps: 200
  batch_size: 40
  minutes: 16
  epoch_steps: 3000
