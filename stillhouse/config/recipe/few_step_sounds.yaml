# @package _global_
# What the students of a small model of sounds share.
cache: {use: true}
dataset:
  batch_size: 32
optim: {epochs: 2, updates_per_epoch: 150, optimizer: muon, lr: 3e-4, ema: {decay: 0.95}}
schedule:
  lr_scheduler: cosine
  cosine: {warmup: 20}
logging:
  every: 100
