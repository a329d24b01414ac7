# @package _global_
defaults:
  - ladd_images_pretrained
  - _self_
