# @package _global_
# The settings of dmd_moving_digits, with the head of ladd_digits.
dataset:
  batch_size: 32
ladd:
  steps: [1000, 900, 750, 500]
  sampler: ode
  rollout: simulate
  last_step_only: true
  head:
    sigma_max: 0.7
    r1_weight: 5.0
    optim: {lr: 4e-3}
optim:
  epochs: 6
  updates_per_epoch: 100
  optimizer: muon
  lr: 3e-4
  ema: {decay: 0.95}
schedule:
  lr_scheduler: cosine
generate:
  every: 2
