# ubbr-fast, sized for one data-centre GPU and 16 CPU cores. It has never had a full run.
base: ubbr-fast
closeup:
  first_looks: 1
  shared_looks: 17
  second_looks: 4
  looks_per_image: 8
data:
  drawn: 0.27
  scales: [0.8, 1.0, 1.2]
  min_crop: 0.6
  min_side: 8
  quarter_turn: 0.2
  degrade: 0.55
  restyle: 0.25
train:
  lr: 1.5e-3
  trunk_lr: 4.0e-4
  freeze_stride: 0
  freeze_depthwise: false
  freeze_norm: false
  warmup_steps: 200
  batch_size: 48
  minutes: 16
  epoch_steps: 3000
