# @package _global_
# Causal Forcing's first stage, with its published rate and shift. Give datasource.train.
defaults:
  - flow_wan
  - _self_

flow: {forcing: teacher, shift: 5.0}
sampler: {steps: 48, shift: 5.0}
optim: {epochs: 25, lr: 2e-6}
