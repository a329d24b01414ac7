# @package _global_
# Five-word English sentences from a grammar of 40 words, said by flite. It is for solver=tts.
datasource:
  kind: spoken
dataset:
  valid: {segment_duration: null, num_samples: 100}
  evaluate: {segment_duration: null, num_samples: 100}
  generate: {segment_duration: null, num_samples: 4}
evaluate:
  metrics: {wer: true}
metrics:
  wer: {model: openai/whisper-base}
