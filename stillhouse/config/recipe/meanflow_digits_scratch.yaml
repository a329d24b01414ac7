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
  warmup: 1000

optim:
  epochs: 5
  updates_per_epoch: 1000
  lr: 1.5e-3
