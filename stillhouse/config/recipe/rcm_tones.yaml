# @package _global_
defaults:
  - few_step_sounds
  - _self_

dataset:
  valid: {num_samples: 90}
  evaluate: {num_samples: 450}
rcm:
  steps: [1000, 900, 750, 500]
  shift: 2.0
  dmd_shift: 8.0  # as for dmd_tones, low noise would favour silence
  critic_updates: 1
  critic_optim: {optimizer: muon, lr: 1e-3}
