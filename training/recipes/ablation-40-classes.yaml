# As in the paper: no animals, accessories, electronics or appliances. The truck is dropped to reach 40.
base: ubbr-ablations
data:
  classes: [traffic light, fire hydrant, stop sign, parking meter, bench, frisbee, skis, snowboard, sports ball, kite,
    baseball bat, baseball glove, skateboard, surfboard, tennis racket, wine glass, cup, fork, knife, spoon, bowl,
    banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake, bed, toilet, book, clock, vase,
    scissors, teddy bear, hair drier, toothbrush]
