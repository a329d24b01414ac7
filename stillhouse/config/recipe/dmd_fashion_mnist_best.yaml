# @package _global_
# The best one-step student of the default Fashion-MNIST teacher that we have measured.
defaults:
  - dmd_fashion_mnist_gan
  - _self_

dmd:
  critic_optim: {lr: 1e-3}
  gan: {weight: 0.2}

optim:
  epochs: 10
  updates_per_epoch: 1000
  lr: 4e-4
  ema: {decay: 0.998}

schedule:
  lr_scheduler: cosine
  cosine: {lr_min_ratio: 0.1}
