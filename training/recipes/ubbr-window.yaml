# The shipped model's window network, trained further. Everything else stays as it is.
base: ubbr-fast
window:
  looks: 56
data:
  drawn: 0.1
  set_balance: 0.1
  restyle: 0.12
  degrade: 0.3
  quarter_turn: 0.08
  paste: 0
train:
  init: ubbr-fast
  freeze_first_stage: true
  freeze_closeup: true
  freeze_proposer: true
  lr: 8.0e-4
  batch_size: 1
  minutes: 80
  epoch_steps: 800
