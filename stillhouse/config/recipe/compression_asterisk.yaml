# @package _global_
defaults:
  - compression_audio
  - _self_

sample_rate: 8000
optim: {epochs: 7, updates_per_epoch: 1000}
generate: {every: null}
