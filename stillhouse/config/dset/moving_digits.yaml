# @package _global_
# The digits, sliding across a 12x12 canvas for 6 frames, with captions such as "a two moving up".
defaults:
  - override /model: wan/tiny

datasource:
  kind: moving_digits
dataset:
  batch_size: 64
  valid: {num_samples: 600}
  evaluate: {num_samples: 2000}
  generate: {num_samples: 64}
checkpoint:
  keep_rendered: true
