base: ablation-base
boxes:
  t: 0.5
