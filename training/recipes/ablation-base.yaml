# What the ablations share: the paper's IoU loss, t, alpha and beta, on the 60 classes of COCO that VOC lacks.
base: ubbr-first-stage
model:
  short_side: 320
boxes:
  per_image: 24
  kinds: {rough: 1}
data:
  exclude_classes: [airplane, bicycle, bird, boat, bottle, bus, car, cat, chair, couch, cow, dining table, dog, horse,
    motorcycle, person, potted plant, sheep, train, tv]
  class_balance: 0.5
  val_images: 60
  # What is left of COCO is mostly small, so it is seen through close crops.
  scales: [0.8]
  square: true
  min_crop: 0.35
  min_side: 12
  degrade: 0.5
train:
  steps: 5500
  minutes: null
  epoch_steps: 5500
