base: ablation-base
train:
  loss: smooth_l1
