base: ubbr-ablations
boxes:
  beta: 0.65
