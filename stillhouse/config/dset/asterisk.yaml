# @package _global_
# One voice, 24 minutes at 8 kHz. datasource.train names a folder of it; null is Debian's.
datasource:
  kind: asterisk
dataset:
  valid: {segment_duration: null}
  evaluate: {segment_duration: null}
  generate: {segment_duration: null, num_samples: 4}
evaluate:
  metrics: {stoi: true, wer: true}
metrics:
  visqol: {mode: speech}
