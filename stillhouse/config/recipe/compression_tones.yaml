# @package _global_
defaults:
  - compression_audio
  - _self_

sample_rate: 8000
rvq: {n_q: 4}
msspec: {range_start: 8, range_end: 11}
optim: {epochs: 3, updates_per_epoch: 400}
