# @package _global_
# The best one-step student of the default teacher that we have measured.
defaults:
  - dmd_digits_gan
  - _self_

dmd:
  critic_optim: {lr: 1.5e-3}
  gan: {weight: 1.2}

optim:
  epochs: 12
  lr: 7e-4
  ema: {decay: 0.995}

schedule:
  lr_scheduler: cosine
  cosine: {lr_min_ratio: 0.2}
