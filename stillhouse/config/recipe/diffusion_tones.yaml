# @package _global_
optim: {epochs: 3, updates_per_epoch: 500, lr: 6e-3}
