# @package _global_
defaults:
  - override /domain: distillation

solver: consistency

consistency:
  steps: [1000]  # where the student samples, as 1000 x sigma, descending
  levels: 48  # of the grid between the first step and 0
  shift: 1.0  # of that grid
  guidance: null  # of the teacher: 1 means none; null: its card's

optim:
  adam: {betas: [0.9, 0.99], weight_decay: 0.01}
  ema: {use: true, decay: 0.99}  # the target network too; without it, that is the student
