# @package _global_
# The released SDXL (2.6B) in four steps.
defaults:
  - large_images
  - _self_
  - override /solver: dmd
  - override /dset: images

teacher: //pretrained/stabilityai/stable-diffusion-xl-base-1.0

dmd:
  steps: [936, 803, 617, 409]  # near the timesteps 999, 749, 499 and 249
  sigma_max: 0.93  # its schedule ends at 0.936
  critic_optim: {lr: 5e-6}

optim: {epochs: 10, lr: 1e-6}
