# @package _global_
# The best one-step student of the default teacher that we have measured.
defaults:
  - dmd_digits_gan
  - _self_

dmd:
  critic_optim: {lr: 1.5e-3}

optim:
  epochs: 20
  lr: 7e-4
  ema: {decay: 0.998}

schedule:
  lr_scheduler: cosine
  cosine: {lr_min_ratio: 0.2}
