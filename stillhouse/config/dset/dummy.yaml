# @package _global_
# Seeded synthetic latents and conditions, shaped by the model that the run starts from.
defaults:
  - override /model: dit/small

datasource:
  kind: dummy

dataset:
  batch_size: 4
  train: {num_samples: 1024}
  valid: {num_samples: 64, batch_size: 8}
  evaluate: {num_samples: 256, batch_size: 8}
  generate: {num_samples: 4, batch_size: 4}

score:
  features: null

optim:
  epochs: 1
  updates_per_epoch: 100

logging:
  every: 1
