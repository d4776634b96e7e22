base: ubbr-coco60
boxes:
  t: 0.5
