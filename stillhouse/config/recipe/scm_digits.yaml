# @package _global_
dataset:
  batch_size: 64

optim:
  epochs: 4
  updates_per_epoch: 400
  lr: 3e-4

schedule:
  lr_scheduler: cosine
  cosine: {warmup: 50}

logging:
  every: 100
