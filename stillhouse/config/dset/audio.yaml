# @package _global_
# datasource.train names a folder from `stillhouse prepare audio`, or a manifest of AudioCraft's.
datasource:
  kind: audio
dataset:
  valid: {segment_duration: 3.0, num_samples: 16}
  evaluate: {segment_duration: 5.0, num_samples: 32}
  generate: {segment_duration: 5.0, num_samples: 4}
