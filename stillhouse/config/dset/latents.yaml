# @package _global_
# datasource.train names a folder of .pth files, each with latent_clean and perhaps text_embed.
defaults:
  - override /model: dit/small

datasource:
  kind: latents

dataset:
  batch_size: 4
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
