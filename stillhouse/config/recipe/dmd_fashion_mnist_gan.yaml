# @package _global_
# dmd_digits_gan, for Fashion-MNIST. A picture has 12 times the pixels, so the term weighs less.
defaults:
  - dmd_digits_gan
  - _self_
  - override /dset: fashion_mnist

dataset:
  batch_size: 32

dmd:
  critic_optim: {lr: 8e-4}
  gan:
    weight: 0.3
    head:
      sigma_max: 0.7
      optim: {lr: 2e-3}

optim:
  epochs: 4
  lr: 3e-4
