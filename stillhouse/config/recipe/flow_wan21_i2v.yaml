# @package _global_
# model=wan21_i2v/14b chooses this. Give datasource.train.
defaults:
  - flow_wan
  - _self_
  - override /model: wan21_i2v/14b

text_encoder_dtype: bfloat16
offload: {activations: true}
