# @package _global_
# The rows as they are, for comparing losses with another framework's.
flow:
  cond_dropout: 0.0

optim:
  max_norm: 0.0
