# @package _global_
# A decoder that leaves no floor of noise at a CPU's size.
defaults:
  - _self_
  - override /solver: diffusion
  - override /model: filter/small

# Noise levels that are evenly spaced in decibels, down to below the quiet parts of a recording.
diffusion: {beta_t0: 1e-9, beta_t1: 0.08, beta_exp: 100}
optim: {epochs: 2, updates_per_epoch: 1000, lr: 3e-3}
dataset:
  valid: {num_samples: 8}
