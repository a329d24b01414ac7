# @package _global_
# MusicGen's keys, on sounds that are mixed in pairs.
defaults:
  - musicgen
  - _self_

solver: audiogen

dataset:
  train: {merge_text_p: 0.0, drop_desc_p: 0.0, drop_other_p: 0.0, aug_p: 0.5}
