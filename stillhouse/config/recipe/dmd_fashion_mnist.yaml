# @package _global_
dmd:
  interval: 2
  critic_optim: {lr: 6e-4}

optim:
  epochs: 6
  updates_per_epoch: 350
  lr: 4e-4

schedule:
  lr_scheduler: cosine
  cosine: {warmup: 50}

logging:
  every: 100
