base: ubbr-coco60
boxes:
  alpha: 0.25
