# @package _global_
# LoRA on the released Z-Image (6B).
defaults:
  - large_images
  - _self_
  - override /solver: flow
  - override /dset: images

continue_from: //pretrained/Tongyi-MAI/Z-Image
lora: {rank: 32}
flow: {shift: 3.0}
sampler: {steps: 50}
optim: {epochs: 6, lr: 1e-4}

schedule:
  lr_scheduler: linear_warmup
  linear_warmup: {warmup: 100}
