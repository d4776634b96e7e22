train: images/train
names: [block, disc]
