# @package _global_
ode_init: {guidance: 3.5}
optim:
  lr: 2e-6
  ema: {use: false}
