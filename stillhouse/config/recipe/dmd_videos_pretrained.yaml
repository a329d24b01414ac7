# @package _global_
# Wan's published settings for DMD2.
dmd:
  steps: [1000, 757, 522]
  shift: 8.0
  guidance: 4.5
  critic_optim:
    lr: 8e-6
    adam: {betas: [0.0, 0.999]}
optim:
  lr: 2e-6
  adam: {betas: [0.0, 0.999]}
  ema: {unbias: false}
