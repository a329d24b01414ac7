# @package _global_
optim: {epochs: 4, updates_per_epoch: 1000, lr: 6e-3}
