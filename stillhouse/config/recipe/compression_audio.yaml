# @package _global_
# For a fresh codec on a CPU. A run from //pretrained/ gets compression_pretrained.
msspec: {range_start: 7, range_end: 10}
balancer: {ema_decay: 0.99}
dataset: {batch_size: 16}
optim: {epochs: 5, updates_per_epoch: 400}
