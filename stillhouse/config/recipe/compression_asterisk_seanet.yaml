# @package _global_
# A small SEANet with the bitrate, the losses and the time of compression_asterisk.
defaults:
  - compression_asterisk
  - _self_
  - override /model: seanet/small
  - override /solver: compression
  - override /dset: asterisk

optim: {epochs: 7, updates_per_epoch: 450}
