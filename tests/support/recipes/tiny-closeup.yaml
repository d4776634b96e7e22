# Both stages, small enough to learn drawn shapes in seconds.
base: tiny.yaml
closeup:
  enabled: true
  trunk: test_resnet
  levels: [1, 2, 3]
  skip: []
  size: 32
  context: 2
  neighbours: 2
  looks_per_image: 12
  width: 16
  layers: 1
  map_width: 8
  first_looks: 12
  second_looks: 4
window:
  enabled: true
  size: 32
  looks: 6
boxes:
  kinds: {exact: 0.2, near: 0.2, sloppy: 0.25, rough: 0.25, proposal: 0.1}
data:
  paste: 0.2
train:
  freeze_norm: false
  steps: 200
  epoch_steps: 200
