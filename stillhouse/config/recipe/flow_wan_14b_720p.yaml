# @package _global_
# Fine-tunes all of Wan 2.1 14B at 720p, on eight 80 GB GPUs that share each clip.
# Give datasource.train.
defaults:
  - flow_wan
  - _self_
  - override /model: wan/14b

device_noise: true
text_encoder_dtype: bfloat16
parallel: {sequence: 8}
dataset: {height: 720, width: 1280}
flow: {shift: 5.0}
sampler: {shift: 5.0}
