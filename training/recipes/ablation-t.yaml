base: ubbr-ablations
boxes:
  t: 0.5
