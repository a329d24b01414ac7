# @package _global_
defaults:
  - scm_images_pretrained
  - _self_
