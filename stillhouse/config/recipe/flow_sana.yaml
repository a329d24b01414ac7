# @package _global_
# A full fine-tune of the released Sana (1.6B).
defaults:
  - large_images
  - _self_
  - override /solver: flow
  - override /dset: images

continue_from: //pretrained/Efficient-Large-Model/Sana_1600M_1024px_diffusers
flow: {shift: 3.0}
sampler: {steps: 20}
optim: {epochs: 6, lr: 1e-5}

schedule:
  lr_scheduler: linear_warmup
  linear_warmup: {warmup: 100}
