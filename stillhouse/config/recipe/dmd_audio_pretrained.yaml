# @package _global_
defaults:
  - dmd_images_pretrained
  - _self_
