base: ubbr-ablations
train:
  loss: smooth_l1
