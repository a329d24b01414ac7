# @package _global_
# The settings of rcm_digits, with the optimizer and the guidance of dmd_moving_digits.
defaults:
  - rcm_digits
  - _self_

dataset:
  batch_size: 32
rcm:
  steps: [1000, 900, 750, 500]
  shift: 2.0
  guidance: 1.2
  finite_difference: 0.005
  dmd_weight: null
  rollout_steps: 4
  critic_optim: {optimizer: muon}
optim:
  epochs: 1
  optimizer: muon
  lr: 3e-4
generate:
  every: 2
