base: ubbr-ablations
boxes:
  alpha: 0.25
