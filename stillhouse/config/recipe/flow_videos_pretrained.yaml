# @package _global_
# Wan's published settings for fine-tuning.
flow: {times: uniform, shift: 3.0, cond_dropout: 0.1}
sampler: {steps: 50, shift: 3.0}
optim:
  lr: 1e-5
  adam: {betas: [0.9, 0.999], weight_decay: 1e-4}
  ema: {use: false}
