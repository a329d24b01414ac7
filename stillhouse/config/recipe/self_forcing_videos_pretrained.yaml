# @package _global_
# The published settings of Self-Forcing.
dmd:
  guidance: 4.0
  critic_optim:
    lr: 4e-7
    max_norm: 10.0
    adam: {betas: [0.0, 0.999]}
optim:
  lr: 2e-6
  max_norm: 10.0
  adam: {betas: [0.0, 0.999]}
  ema: {unbias: false, start: 40}  # the student's updates by step 200
