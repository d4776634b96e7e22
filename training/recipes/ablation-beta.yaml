base: ablation-base
boxes:
  beta: 0.65
