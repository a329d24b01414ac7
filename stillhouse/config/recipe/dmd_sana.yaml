# @package _global_
# The released Sana (1.6B) in four steps.
defaults:
  - large_images
  - _self_
  - override /solver: dmd
  - override /dset: images

teacher: //pretrained/Efficient-Large-Model/Sana_1600M_1024px_diffusers

dmd:
  steps: [1000, 750, 500, 250]
  warp: true
  shift: 3.0
  critic_optim: {lr: 5e-6}

optim: {epochs: 10, lr: 1e-6}
