# @package _global_
optim:
  epochs: 3
  updates_per_epoch: 800
  lr: 3e-3

schedule:
  lr_scheduler: cosine
  cosine: {warmup: 100}

logging:
  every: 100
