# @package _global_
dataset:
  batch_size: 64

# One step takes the whole path, which the paper's levels seldom draw in so short a run.
meanflow:
  mean: 0.7
  std: 1.6
  instant: 0.25
  to_data: 0.5
  power: 0.5

optim:
  epochs: 5
  updates_per_epoch: 400
  lr: 3e-4

schedule:
  lr_scheduler: cosine
  cosine: {warmup: 50}

logging:
  every: 100
