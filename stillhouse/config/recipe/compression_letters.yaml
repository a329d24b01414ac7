# @package _global_
defaults:
  - compression_tones
  - _self_

dataset:
  batch_size: 8
  segment_duration: 0.84  # whole utterances, so that each letter begins with a frame
  train: {min_segment_ratio: 1.0}
  valid: {num_samples: 24}
  evaluate: {num_samples: 48}
