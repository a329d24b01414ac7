# @package _global_
consistency:
  levels: 16

optim:
  epochs: 6
  updates_per_epoch: 400
  lr: 1e-3
  ema: {decay: 0.95}

schedule:
  lr_scheduler: cosine
  cosine: {warmup: 50}

logging:
  every: 100
