# @package _global_
defaults:
  - dmd_digits
  - _self_
  - override /solver: dmd

dmd:
  gan:
    weight: 0.5
    features: teacher
    head:
      sigma_max: 0.52
      optim: {lr: 4e-3}
