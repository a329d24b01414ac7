# @package _global_
# A full fine-tune of the released SDXL (2.6B).
defaults:
  - large_images
  - _self_
  - override /solver: flow
  - override /dset: images

continue_from: //pretrained/stabilityai/stable-diffusion-xl-base-1.0
sampler: {steps: 50}
optim: {epochs: 6, lr: 1e-5}

schedule:
  lr_scheduler: linear_warmup
  linear_warmup: {warmup: 100}
