# @package _global_
# FastGen's student rate for Wan. Its head is of another design, so ours has a rate of its own.
ladd:
  steps: [1000, 937, 833, 624]
  head:
    shift: 5.0
    sigma_max: 0.85  # the digits' 0.52, under that shift
    r1_weight: 0.1
    optim: {lr: 1e-4}
optim:
  lr: 2e-6
  adam: {betas: [0.0, 0.999]}
  ema: {unbias: false}
