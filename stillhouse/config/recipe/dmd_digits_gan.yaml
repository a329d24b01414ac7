# @package _global_
defaults:
  - dmd_digits
  - _self_
  - override /solver: dmd

dmd:
  gan:
    weight: 1.0
    features: teacher
    head: {sigma_max: 0.52}
