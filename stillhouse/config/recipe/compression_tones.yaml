# @package _global_
sample_rate: 8000
rvq: {n_q: 4}
optim: {epochs: 3, updates_per_epoch: 600}
