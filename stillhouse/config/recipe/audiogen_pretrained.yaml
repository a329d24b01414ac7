# @package _global_
defaults:
  - musicgen_pretrained
  - _self_

classifier_free_guidance: {training_dropout: 0.1}
dataset: {segment_duration: 10.0}
