# @package _global_
# Decoupled DMD, with the settings of dmd_moving_digits.
defaults:
  - dmd_moving_digits
  - _self_
  - override /solver: dmd
  - override /dset: moving_digits

dmd: {decoupled: true}
