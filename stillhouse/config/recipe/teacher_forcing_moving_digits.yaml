# @package _global_
# Causal Forcing's first stage: the default teacher, made causal.
defaults:
  - flow_moving_digits
  - _self_
  - override /solver: flow
  - override /dset: moving_digits

continue_from: auto
flow:
  forcing: teacher
  shift: 1.5
causal:
  chunk_size: 2
  local_attn_size: 4
sampler:
  steps: 16
optim:
  epochs: 2
  optimizer: muon
  lr: 5e-3
