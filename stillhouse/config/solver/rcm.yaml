# @package _global_
defaults:
  - override /domain: distillation

solver: rcm

rcm:
  steps: [1000]  # where the student samples, as 1000 x sigma, descending
  guidance: null  # of the teacher: 1 means none; null: its card's
  # The consistency term, and its noise levels: drawn, then shifted.
  times: logit_normal  # or uniform
  mean: 0.7  # of the logit
  std: 1.6
  shift: 1.0
  warmup: 0  # updates over which the derivative comes in; the DMD term begins after them
  norm_constant: 0.1  # the tangent is divided by its length plus this
  finite_difference: null  # a step in sigma; null: forward mode, or 0.005 for a model without it
  # The DMD term.
  dmd_weight: null  # null: 14 / sqrt(values in a sample), which for Wan is the paper's 0.01
  dmd_shift: 1.0  # of its uniform noise levels, and of those of its samples' later steps
  rollout_steps: 4  # its samples take from 1 to so many steps
  critic_updates: 4  # after each of the student's
  critic_optim:
    optimizer: adamw
    lr: 1e-4
    max_norm: 1.0
    adam: {betas: [0.0, 0.99], weight_decay: 0.01, eps: 1e-8}

# The student's. Lengths count its updates.
optim:
  adam: {betas: [0.0, 0.99], weight_decay: 0.01}
  ema: {use: true}
