# @package _global_
defaults:
  - few_step_sounds
  - _self_

dataset:
  valid: {num_samples: 90}
  evaluate: {num_samples: 450}
dmd:
  steps: [1000, 750, 500, 250]
  warp: true
  shift: 3.0
  sampler: ode
  last_step_only: true
  interval: 1
  # At lower noise, the teacher prefers silence to a sound whose phase is a little wrong.
  sigma_min: 0.75
  critic_optim: {optimizer: muon, lr: 1e-3}
