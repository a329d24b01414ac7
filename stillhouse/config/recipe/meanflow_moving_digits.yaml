# @package _global_
# The settings of meanflow_digits, with the optimizer and the guidance of dmd_moving_digits.
defaults:
  - meanflow_digits
  - _self_

dataset:
  batch_size: 32
meanflow:
  steps: [1000, 900, 750, 500]
  shift: 2.0
  guidance: 1.2
optim:
  epochs: 2
  optimizer: muon
  lr: 3e-4
generate:
  every: 2
