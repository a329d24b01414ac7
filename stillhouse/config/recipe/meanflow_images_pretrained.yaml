# @package _global_
defaults:
  - flow_images_pretrained
  - _self_

optim:
  lr: 5e-6
