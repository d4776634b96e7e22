# As in the paper: the 40 classes, without furniture, indoor things and food. The parking meter is dropped to reach 20.
base: ubbr-ablations
data:
  classes: [traffic light, fire hydrant, stop sign, bench, frisbee, skis, snowboard, sports ball, kite, baseball bat,
    baseball glove, skateboard, surfboard, tennis racket, wine glass, cup, fork, knife, spoon, bowl]
