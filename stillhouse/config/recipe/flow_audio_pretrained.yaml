# @package _global_
defaults:
  - flow_images_pretrained
  - _self_
