# @package _global_
# Teaches a model of dset=spoken more voices, and to follow a voice prompt. Give continue_from.
defaults:
  - tts_spoken
  - _self_
  - override /solver: tts
  - override /dset: spoken

datasource:
  voices: [rms, slt, awb]
dataset:
  train: {num_samples: 1200}
  valid: {num_samples: 24}
  evaluate: {num_samples: 24}
masking: {prompt_ratio_range: [0.0, 0.6], only_instruct_ratio: 0.2}
optim: {epochs: 1, updates_per_epoch: 1000, lr: 3e-3}
