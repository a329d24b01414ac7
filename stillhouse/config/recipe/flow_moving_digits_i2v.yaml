# @package _global_
defaults:
  - flow_moving_digits
  - _self_

sampler:
  steps: 16
  guidance: 1.0
optim:
  epochs: 3
