# @package _global_
defaults:
  - rcm_images_pretrained
  - _self_
