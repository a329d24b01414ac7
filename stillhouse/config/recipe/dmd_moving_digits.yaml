# @package _global_
dataset:
  batch_size: 32
dmd:
  steps: [1000, 750, 500, 250]
  warp: true
  shift: 3.0
  last_step_only: true
  interval: 2
  critic_optim: {lr: 4e-4}
optim:
  epochs: 6
  updates_per_epoch: 100
  lr: 1e-4
  ema: {decay: 0.95}
