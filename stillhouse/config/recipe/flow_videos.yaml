# @package _global_
# For a fresh model. A run from //pretrained/ gets flow_videos_pretrained.
defaults:
  - flow_moving_digits
  - _self_

dataset:
  batch_size: 8
optim:
  epochs: 5
  updates_per_epoch: 200
  lr: 4e-3
logging:
  every: 10
