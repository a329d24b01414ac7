# @package _global_
flow:
  shift: 3.0  # a clip's direction is settled at high noise
sampler:
  shift: 2.0
  guidance: 1.5
optim:
  epochs: 4
  updates_per_epoch: 1000
  optimizer: muon
  lr: 8e-3
schedule:
  lr_scheduler: cosine
  cosine: {warmup: 100}
logging:
  every: 100
