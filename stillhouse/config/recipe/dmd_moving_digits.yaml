# @package _global_
dataset:
  batch_size: 32
dmd:
  steps: [1000, 750, 500, 250]
  warp: true
  shift: 3.0
  sampler: ode
  last_step_only: true
  interval: 2
  guidance: 1.2
  critic_optim: {optimizer: muon, lr: 1e-3}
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
