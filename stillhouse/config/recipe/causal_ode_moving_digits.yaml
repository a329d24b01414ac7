# @package _global_
# Causal Forcing's second stage: ODE initialisation from a causal teacher.
defaults:
  - ode_init_moving_digits
  - _self_
  - override /solver: ode_init
  - override /dset: moving_digits

ode_init:
  teacher_recipe: teacher_forcing_moving_digits
