# @package _global_
defaults:
  - compression_audio
  - _self_

sample_rate: 8000
rvq: {n_q: 4}
losses: {msspec: 1.0}
optim: {epochs: 3, updates_per_epoch: 300}
