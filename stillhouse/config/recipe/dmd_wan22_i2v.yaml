# @package _global_
# model=wan22_i2v/a14b chooses this. Give datasource.train, with clips.
defaults:
  - dmd_wan_14b
  - _self_
  - override /model: wan22_i2v/a14b

dmd:
  steps: [1000, 750, 500, 250]
  warp: true  # which gives each expert two of them
  shift: 5.0
  guidance: 3.5
