# @package _global_
defaults:
  - dmd_moving_digits
  - _self_

dmd:
  steps: [1000, 900, 750, 500]  # those of the ODE initialisation
  warp: false
  shift: 5.0
  sampler: stochastic
  critic_optim: {lr: 2e-3}
optim:
  epochs: 8
  lr: 1e-3
