# @package _global_
# `solver=reflow dset=rings` chooses this by its name.
optim: {updates_per_epoch: 500}
