# @package _global_
solver: reflow

reflow:
  teacher_steps: 16  # that turn each noise into its sample
  steps: 1  # in which the student samples

optim:
  ema: {use: true}
