# @package _global_
# model=wan22_ti2v/5b chooses this. Give datasource.train.
defaults:
  - flow_wan
  - _self_
  - override /model: wan22_ti2v/5b

flow: {shift: 5.0}
sampler: {shift: 5.0}
