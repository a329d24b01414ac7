# @package _global_
# DMD2 on Wan 2.1 14B, with whole models, for eight 80 GB GPUs. Give datasource.train.
# `stillhouse plan` says how much of the host's memory it takes.
defaults:
  - dmd_wan
  - _self_
  - override /model: wan/14b

device_noise: true
text_encoder_dtype: bfloat16
offload: {optimizer: true, activations: true}
optim:
  ema: {device: cpu}
