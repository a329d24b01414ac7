# @package _global_
# rCM's published settings for Wan 1.3B, without its DMD term.
scm:
  steps: [988, 934, 853, 609]
  guidance: 5.0
  warmup: 1000
optim:
  lr: 2e-6
  max_norm: 0
  adam: {betas: [0.0, 0.999]}
