# @package _global_
# The released Z-Image (6B) in four steps, with adapters on one frozen copy.
defaults:
  - large_images
  - _self_
  - override /solver: dmd
  - override /dset: images

teacher: //pretrained/Tongyi-MAI/Z-Image
lora: {rank: 64}

dmd:
  steps: [1000, 750, 500, 250]
  warp: true
  shift: 3.0
  critic_optim: {lr: 1e-4}

optim: {epochs: 10, lr: 5e-5}
