# @package _global_
defaults:
  - flow_images_pretrained
  - _self_

optim:
  lr: 5e-6

rcm:
  critic_optim: {lr: 1e-6}
