# @package _global_
# A start for adapting any pretrained model to your pictures. Give continue_from.
defaults:
  - override /solver: flow
  - override /dset: images

lora:
  rank: 16

dataset:
  batch_size: 8
  valid: {batch_size: 4}
  evaluate: {batch_size: 4}
  generate: {num_samples: 9, batch_size: 3}

optim:
  lr: 1e-4

schedule:
  lr_scheduler: linear_warmup
  linear_warmup: {warmup: 50}
