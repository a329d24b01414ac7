# @package _global_
# LoRA on the released Stable Diffusion 3.5 Large (8B).
defaults:
  - large_images
  - _self_
  - override /solver: flow
  - override /dset: images

continue_from: //pretrained/stabilityai/stable-diffusion-3.5-large
lora: {rank: 32}
flow: {shift: 3.0}
sampler: {steps: 28, guidance: 3.5}
optim: {epochs: 6, lr: 1e-4}

schedule:
  lr_scheduler: linear_warmup
  linear_warmup: {warmup: 100}
