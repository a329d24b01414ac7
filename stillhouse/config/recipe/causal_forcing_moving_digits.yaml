# @package _global_
# Causal Forcing's third stage. It first trains the bidirectional teacher and the other two.
defaults:
  - self_forcing_moving_digits
  - _self_
  - override /solver: self_forcing
  - override /dset: moving_digits

dmd:
  guidance: 1.35  # at 1.2, FD is lower but too few digits are right; at 1.8, FD doubles
self_forcing:
  extra_chunks: 2
  student_recipe: causal_ode_moving_digits
score:
  long_rollout: 4
