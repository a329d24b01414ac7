# @package _global_
defaults:
  - meanflow_digits
  - _self_
  - override /solver: meanflow

teacher: null

meanflow:
  mean: 0.4
  instant: 0.5
  to_data: 0.25
  direction: model
  warmup: 2400

optim:
  epochs: 5
  updates_per_epoch: 2400
  lr: 1.5e-3
