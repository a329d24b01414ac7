# @package _global_
# datasource.train names a Parquet file of ready-made pairs, or a folder of them.
defaults:
  - override /model: dit/small

datasource:
  kind: parquet

dataset:
  batch_size: 4
  shuffle: false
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
