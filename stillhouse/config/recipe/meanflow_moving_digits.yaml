# @package _global_
# The settings of meanflow_digits at the teacher's shift, for fewer updates.
defaults:
  - meanflow_digits
  - _self_

dataset:
  batch_size: 32
meanflow:
  steps: [1000, 900, 750, 500]
  shift: 2.0
optim:
  epochs: 2
generate:
  every: 2
