# @package _global_
dataset:
  batch_size: 64

ladd:
  head:
    sigma_max: 0.52
    r1_weight: 5.0  # without it the head wins, and the student loses variety
    optim: {lr: 4e-3}

optim:
  epochs: 6
  updates_per_epoch: 400
  lr: 1e-3
  ema: {decay: 0.99}

schedule:
  lr_scheduler: cosine
  cosine: {warmup: 50}

logging:
  every: 100
