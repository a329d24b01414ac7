# @package _global_
# model=wan22_t2v/a14b chooses this. Give datasource.train.
defaults:
  - flow_wan
  - _self_
  - override /model: wan22_t2v/a14b

text_encoder_dtype: bfloat16
offload: {optimizer: true, activations: true}
flow: {shift: 12.0}
sampler: {steps: 40, shift: 12.0, guidance: 4.0, guidance_2: 3.0}
