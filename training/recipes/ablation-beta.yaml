base: ubbr-coco60
boxes:
  beta: 0.65
