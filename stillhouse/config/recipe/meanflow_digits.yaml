# @package _global_
optim:
  epochs: 4
  updates_per_epoch: 300
  lr: 1e-3

schedule:
  lr_scheduler: cosine
  cosine: {warmup: 50}

logging:
  every: 100
