# @package _global_
# dmd_digits_gan, for Fashion-MNIST.
defaults:
  - dmd_digits_gan
  - _self_
  - override /dset: fashion_mnist

dataset:
  batch_size: 32

dmd:
  critic_optim: {lr: 8e-4}
  gan:
    weight: 0.3  # at 1.5, the student loses nearly all variety
    head:
      sigma_max: 0.7
      optim: {lr: 2e-3}

optim:
  epochs: 7
  lr: 3e-4
