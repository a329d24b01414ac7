# @package _global_
defaults:
  - override /model: mlp

datasource:
  kind: rings
  rings: 2
  points: 50000

dataset:
  batch_size: 256
  valid: {num_samples: 1000, batch_size: 1000}
  evaluate: {num_samples: 2000, batch_size: 1000}
  generate: {num_samples: 1000, batch_size: 1000}

optim: {epochs: 2, updates_per_epoch: 1500, lr: 5e-3}
schedule: {lr_scheduler: cosine}
logging: {every: 250}
