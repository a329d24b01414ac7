# @package _global_
defaults:
  - meanflow_images_pretrained
  - _self_
