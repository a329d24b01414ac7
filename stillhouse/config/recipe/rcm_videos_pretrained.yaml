# @package _global_
# rCM's published settings for Wan 1.3B.
rcm:
  steps: [988, 934, 853, 609]
  guidance: 5.0
  warmup: 1000
  dmd_weight: 0.01
  dmd_shift: 5.0
  critic_optim:
    lr: 4e-7
    max_norm: 0
    adam: {betas: [0.0, 0.999]}
optim:
  lr: 2e-6
  max_norm: 0
  adam: {betas: [0.0, 0.999]}
