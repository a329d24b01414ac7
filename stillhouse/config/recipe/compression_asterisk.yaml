# @package _global_
sample_rate: 8000
dataset: {batch_size: 16}
optim: {epochs: 8, updates_per_epoch: 1500}
generate: {every: null}
