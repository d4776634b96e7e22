base: ablation-base
boxes:
  alpha: 0.25
