# @package _global_
# Qwen-Image's own classes, tiny and with random weights. It takes seconds, and makes only noise.
defaults:
  - override /solver: flow
  - override /dset: dummy

continue_from: toy-qwen-image
sampler: {steps: 8}
optim: {updates_per_epoch: 20}
