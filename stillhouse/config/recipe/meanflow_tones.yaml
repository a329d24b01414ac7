# @package _global_
defaults:
  - few_step_sounds
  - _self_

dataset:
  valid: {num_samples: 90}
  evaluate: {num_samples: 450}
meanflow:
  steps: [1000, 900, 750, 500]
  shift: 2.0
  mean: 0.7
  std: 1.6
  instant: 0.25
  to_data: 0.25
  power: 0.5
