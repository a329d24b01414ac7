# @package _global_
# The settings of scm_digits at the teacher's shift. Muon and finite differences did worse.
defaults:
  - scm_digits
  - _self_

dataset:
  batch_size: 32
scm:
  steps: [1000, 900, 750, 500]
  shift: 2.0
optim:
  epochs: 2
generate:
  every: 2
