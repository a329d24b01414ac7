# @package _global_
# model=wan22_ti2v/5b chooses this. Give datasource.train.
defaults:
  - dmd_wan
  - _self_
  - override /model: wan22_ti2v/5b

device_noise: true
dmd: {shift: 5.0, guidance: 5.0}
