# @package _global_
defaults:
  - musicgen_audio
  - _self_
