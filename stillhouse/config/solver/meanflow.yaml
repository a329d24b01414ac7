# @package _global_
# teacher=null takes the velocity from the data: from scratch, or from continue_from's weights.
defaults:
  - override /domain: distillation

solver: meanflow

meanflow:
  steps: [1000]  # where each step of sampling begins, as 1000 x sigma, descending
  guidance: null  # which the model takes in: 1 means none; null: that of a teacher's card, or 1
  # An interval [r, sigma] lies between two levels, each drawn and then shifted.
  times: logit_normal  # or uniform
  mean: -0.4  # of the logit
  std: 1.0
  shift: 1.0
  instant: 0.75  # the share of rows with r = sigma, which is flow matching
  to_data: 0.0  # the share with r = 0
  direction: target  # of the derivative; or model, its own velocity (iMF); or sample (AnyFlow)
  weighting: adaptive  # by 1 / (error + constant)^power; or anyflow
  power: 1.0
  constant: 0.01
  warmup: 0  # updates over which the derivative comes in
  finite_difference: null  # a step in sigma; null: forward mode, or 0.005 for a model without it
  # Guidance with no teacher:
  mix: null  # the share of the model's own conditional velocity; null: 1 - 1 / guidance
  mean_negative: false  # steer away from the mean velocity over [r, sigma] (AnyFlow)
  cond_dropout: 0.1

optim:
  adam: {betas: [0.0, 0.99]}
  ema: {use: true}
