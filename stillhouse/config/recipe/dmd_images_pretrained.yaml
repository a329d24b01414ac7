# @package _global_
defaults:
  - flow_images_pretrained
  - _self_

dmd:
  critic_optim: {lr: 2e-5}

optim:
  lr: 5e-6
