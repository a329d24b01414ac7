# @package _global_
optim:
  epochs: 3
  updates_per_epoch: 1500
  lr: 2e-3

schedule:
  lr_scheduler: cosine
  cosine: {warmup: 100}

logging:
  every: 100
