base: ubbr-coco60
train:
  loss: smooth_l1
