# @package _global_
# datasource.train names a folder from `stillhouse prepare speech`, or a data config or a data.lst of
# OmniVoice's. datasource.valid, in the same forms, takes the place of its dev.
datasource:
  kind: speech
batch_tokens: 2048
shuffle_buffer: 5000
dataset:
  valid: {num_samples: 500}
  evaluate: {num_samples: 32}
  generate: {num_samples: 4}
