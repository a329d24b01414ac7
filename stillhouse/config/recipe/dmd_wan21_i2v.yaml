# @package _global_
# model=wan21_i2v/14b chooses this. Give datasource.train, with clips.
defaults:
  - dmd_wan_14b
  - _self_
  - override /model: wan21_i2v/14b
