# A first stage that has seen no box of a VOC class.
# Train it on COCO alone and with no --val, so that VOC has no part in choosing the best weights either.
base: ubbr-first-stage
model: # As in the paper, a ResNet up to conv4. It carries over to unseen classes better than a mobile backbone.
  trunk: resnet50.a1_in1k
  levels: [1, 2, 3]
  skip: []
  neck_width: 64
  head_width: 80
  short_side: 320
boxes:
  per_image: 12
  # A model that meets neither its own outputs nor good boxes in training goes on moving them, away from their objects.
  passes: 3
  kinds: {rough: 0.76, shaky: 0.08, near: 0.08, exact: 0.08, proposal: 0.9}
data:
  exclude_classes: [airplane, bicycle, bird, boat, bottle, bus, car, cat, chair, couch, cow, dining table, dog, horse,
    motorcycle, person, potted plant, sheep, train, tv]
  class_balance: 0.4
  val_images: 100
  search_images: 900
  # The remaining COCO objects are mostly small, so training crops closely around them.
  scales: [0.8]
  square: true
  min_crop: 0.25
  min_side: 18
  # There are under 10,000 true boxes, which a long run would learn by heart.
  drawn: 0.2
  paste: 0.3
  degrade: 0.5
  restyle: 0.15
train:
  lr: 1.5e-3
  trunk_lr: 4.0e-5
  freeze_stride: 8
  steps: 12800 # Three core-hours, with --devices 2.
  minutes: null
  epoch_steps: 12800 # So the last weights are kept. COCO's validation loss is too noisy to choose better ones.
refine: # Chosen on the tuning images.
  step_decay: 0.6
