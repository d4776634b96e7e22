# The default detector. The shipped refiner, which learnt from boxes, proposes objects, and the labels teach their classes.
base: ts2c-labels-alone
model:
  quality_weight: 0.5
data:
  proposals: refiner
mining:
  method: none
detector:
  method: objectness
  lr: 1.0e-2
  proposals: 60
  trim: 0
retrain:
  vote: false
detect:
  nms_iou: 0.4
