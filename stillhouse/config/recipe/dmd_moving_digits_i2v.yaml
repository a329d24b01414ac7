# @package _global_
defaults:
  - dmd_moving_digits
  - _self_

dmd:
  guidance: 1.0
optim:
  epochs: 4
