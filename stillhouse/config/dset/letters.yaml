# @package _global_
# A generated language in which each letter is a tone, in four voices. No held-out word is trained on.
datasource:
  kind: letters
dataset:
  valid: {segment_duration: null, num_samples: 200}
  evaluate: {segment_duration: null, num_samples: 200}
  generate: {segment_duration: null, num_samples: 4}
