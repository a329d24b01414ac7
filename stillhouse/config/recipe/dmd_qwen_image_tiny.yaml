# @package _global_
# Qwen-Image's own classes, tiny and with random weights. It takes seconds, and makes only noise.
defaults:
  - override /solver: dmd
  - override /dset: dummy

teacher: toy-qwen-image
lora: {rank: 4}
dmd: {steps: [1000, 750, 500, 250], guidance: 4.0}
compare: {teacher_steps: 8}
optim: {updates_per_epoch: 20}
