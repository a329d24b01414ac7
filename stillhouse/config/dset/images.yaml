# @package _global_
# datasource.train names a folder from `stillhouse prepare images`, or a list of prompts.
defaults:
  - override /model: dit/small

datasource:
  kind: images

dataset:
  batch_size: 32
  valid: {num_samples: 64, batch_size: 32}
  evaluate: {num_samples: 256, batch_size: 32}
  generate: {num_samples: 36, batch_size: 32}

score:
  features: dinov2

optim:
  epochs: 3
