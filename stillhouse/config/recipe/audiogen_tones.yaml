# @package _global_
defaults:
  - musicgen_tones
  - _self_

dataset:
  train: {aug_p: 0.1}
