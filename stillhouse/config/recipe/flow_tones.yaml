# @package _global_
cache: {use: true}
dataset:
  batch_size: 64
  valid: {num_samples: 90}
  evaluate: {num_samples: 450}
# A sound's frames are so alike that its pitch and shape are settled at high noise.
flow: {shift: 3.0}
sampler: {guidance: 2.0, shift: 3.0}
optim: {epochs: 4, updates_per_epoch: 500, optimizer: muon, lr: 3e-3}
schedule:
  lr_scheduler: cosine
  cosine: {warmup: 100}
logging:
  every: 100
