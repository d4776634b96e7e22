# As in the paper, the 40 less furniture, indoor things and food. The parking meter goes too, to make it 20.
base: ubbr-coco60
data:
  classes: [traffic light, fire hydrant, stop sign, bench, frisbee, skis, snowboard, sports ball, kite, baseball bat,
    baseball glove, skateboard, surfboard, tennis racket, wine glass, cup, fork, knife, spoon, bowl]
