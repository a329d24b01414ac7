# @package _global_
# LoRA on the released FLUX.1-dev (12B).
defaults:
  - large_images
  - _self_
  - override /solver: flow
  - override /dset: images

continue_from: //pretrained/black-forest-labs/FLUX.1-dev
lora: {rank: 32}
flow: {shift: 3.0, cond_dropout: 0.0}  # it embeds its guidance
sampler: {steps: 28}
optim: {epochs: 6, lr: 1e-4}

schedule:
  lr_scheduler: linear_warmup
  linear_warmup: {warmup: 100}
