# @package _global_
# A decoder that generates magnitudes, which a network of a CPU's size can learn.
defaults:
  - _self_
  - override /solver: diffusion
  - override /model: spectrogram/small

# Mostly high noise, where formants and harmonics are settled.
diffusion: {beta_t0: 1e-3, beta_t1: 0.012, beta_exp: 2}
sampler: {temperature: 0.5}
optim: {epochs: 5, updates_per_epoch: 1000, lr: 3e-3}
dataset:
  batch_size: 16
  valid: {num_samples: 8}
