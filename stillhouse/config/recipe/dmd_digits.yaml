# @package _global_
# So small a student needs many large updates more than it needs a settled critic.
dataset:
  batch_size: 64

dmd:
  last_step_only: true
  interval: 1
  critic_optim: {lr: 1.2e-3}

optim:
  epochs: 6
  updates_per_epoch: 400
  lr: 1.2e-3
  ema: {decay: 0.99}

schedule:
  lr_scheduler: cosine
  cosine: {warmup: 50}

logging:
  every: 100
