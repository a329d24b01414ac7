# @package _global_
# datasource.train names a folder from `stillhouse prepare videos`, FastVideo's Parquet files, or a
# list of prompts.
defaults:
  - override /model: wan/small

datasource:
  kind: videos
dataset:
  batch_size: 4
  valid: {num_samples: 32, batch_size: 4}
  evaluate: {num_samples: 64, batch_size: 4}
  generate: {num_samples: 4}
score:
  features: null
optim:
  epochs: 5
  updates_per_epoch: 200
logging:
  every: 10
checkpoint:
  keep_rendered: true
