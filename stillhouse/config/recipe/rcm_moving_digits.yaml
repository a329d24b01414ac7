# @package _global_
# The settings of rcm_digits at the teacher's shift, for fewer updates.
defaults:
  - rcm_digits
  - _self_

dataset:
  batch_size: 32
rcm:
  steps: [1000, 900, 750, 500]
  shift: 2.0
optim:
  epochs: 1
generate:
  every: 2
