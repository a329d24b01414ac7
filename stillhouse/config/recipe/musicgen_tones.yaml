# @package _global_
cache: {use: true}
dataset:
  train: {min_segment_ratio: 1.0}
  valid: {num_samples: 45}
  evaluate: {num_samples: 225, batch_size: 45}
optim: {epochs: 4, updates_per_epoch: 500}
