# @package _global_
defaults:
  - override /domain: distillation

solver: scm

scm:
  steps: [1000]  # where the student samples, as 1000 x sigma, descending
  guidance: null  # of the teacher: 1 means none; null: its card's
  # The noise levels of training: drawn, then shifted.
  times: logit_normal  # or uniform
  mean: 0.7  # of the logit
  std: 1.6
  shift: 1.0
  warmup: 0  # updates over which the derivative comes in
  norm_constant: 0.1  # the tangent is divided by its length plus this
  finite_difference: null  # a step in sigma; null: forward mode, or 0.005 for a model without it

optim:
  adam: {betas: [0.0, 0.99]}
  ema: {use: true}
