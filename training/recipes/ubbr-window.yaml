# Adds a window network to the shipped model, and trains only that.
base: ubbr-fast
window:
  enabled: true
  looks: 56
boxes:
  kinds: {exact: 0.2, near: 0.21, sloppy: 0.16, shaky: 0.05, crowd: 0.15, scaled: 0.07, rough: 0.2, proposal: 2.5}
data: # Mostly plain photos, which are the hardest for it.
  drawn: 0.05
  set_balance: 0
  class_balance: 0.2
  restyle: 0.04
  degrade: 0.15
  quarter_turn: 0.02
  paste: 0
train:
  init: ubbr-fast
  freeze_first_stage: true
  freeze_closeup: true
  freeze_proposer: true
  lr: 3.0e-4
  trunk_lr: 1.0e-4
  batch_size: 1
  minutes: 120
  epoch_steps: 800
