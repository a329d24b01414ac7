# @package _global_
# After FastGen's settings for Wan, whose loss is close to a plain squared error.
meanflow:
  steps: [1000, 937, 833, 625]
  guidance: 3.0
  times: logit_normal
  mean: -0.8
  std: 1.6
  instant: 0.0
  power: 0.0
  warmup: 2000
  finite_difference: 0.005
optim:
  lr: 1e-5
  max_norm: 0
  adam: {betas: [0.9, 0.99]}
