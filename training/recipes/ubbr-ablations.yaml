# The base of the ablations: the paper's loss and boxes, on COCO's classes that are not in VOC. Each ablation changes one
# thing. The backbone is small and frozen, so that a CPU can repeat every ablation with several seeds.
base: ubbr-coco60
model:
  trunk: mobilenetv3_large_100.ra_in1k
  levels: [1, 2, 3, 4]
  skip: [blocks.6]
  neck_width: 48
  head_width: 64
boxes:
  per_image: 16
  passes: 1
  kinds: {rough: 1}
data:
  cache_pixels: true
  val_images: 20
  drawn: 0
  paste: 0
  restyle: 0
train:
  lr: 2.0e-3
  trunk_lr: 0
  steps: 1500
  minutes: null
  epoch_steps: 1500
refine:
  step_decay: 1
