# @package _global_
# model=wan22_t2v/a14b chooses this. Give datasource.train.
defaults:
  - dmd_wan_14b
  - _self_
  - override /model: wan22_t2v/a14b

dmd:
  steps: [1000, 750, 500, 250]
  warp: true  # which gives each expert two of them
  shift: 5.0
  guidance: 4.0
  guidance_2: 3.0
