# @package _global_
# Causal Forcing's third stage. It first trains the bidirectional teacher and the other two.
defaults:
  - self_forcing_moving_digits
  - _self_
  - override /solver: self_forcing
  - override /dset: moving_digits

self_forcing:
  student_recipe: causal_ode_moving_digits
score:
  long_rollout: 4
