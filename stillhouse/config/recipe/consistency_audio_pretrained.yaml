# @package _global_
defaults:
  - consistency_images_pretrained
  - _self_
