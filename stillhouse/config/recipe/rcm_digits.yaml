# @package _global_
dataset:
  batch_size: 64

rcm:
  dmd_weight: 0.1
  rollout_steps: 1
  critic_updates: 1
  critic_optim: {lr: 1e-3}

optim:
  epochs: 3
  updates_per_epoch: 400
  lr: 3e-4

schedule:
  lr_scheduler: cosine
  cosine: {warmup: 50}

logging:
  every: 100
