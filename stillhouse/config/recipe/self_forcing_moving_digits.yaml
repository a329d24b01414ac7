# @package _global_
defaults:
  - dmd_moving_digits
