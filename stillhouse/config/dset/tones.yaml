# @package _global_
# Generated tones and chirps of one second, with captions such as "a low rising tone".
datasource:
  kind: tones
dataset:
  valid: {segment_duration: null, num_samples: 26}
  evaluate: {segment_duration: null, num_samples: 44}
  generate: {segment_duration: null, num_samples: 4}
