# @package _global_
# `solver=dmd dset=rings` chooses this by its name.
dmd:
  interval: 2
  critic_optim: {lr: 3e-3}
optim: {lr: 1e-3}
