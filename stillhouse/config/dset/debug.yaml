# @package _global_
# The digits with a model and a budget so small that a run takes seconds. Its samples are poor.
defaults:
  - override /model: dit/micro

datasource:
  kind: digits

dataset:
  batch_size: 32
  valid: {num_samples: 128}
  evaluate: {num_samples: 256}
  generate: {num_samples: 20}

optim:
  epochs: 2
  updates_per_epoch: 50
  lr: 1e-3

logging:
  every: 10
