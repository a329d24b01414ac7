# @package _global_
# Fine-tuning musicgen-small on one 24 GB GPU. It has never run on a GPU or on released weights.
autocast: true
score_start: true
cache: {use: true}
classifier_free_guidance: {training_dropout: 0.3}
dataset:
  batch_size: 8
  segment_duration: 30.0
  valid: {num_samples: 32, segment_duration: "${dataset.segment_duration}", batch_size: 4}
  evaluate: {num_samples: 64, segment_duration: "${dataset.segment_duration}", batch_size: 8}
  generate: {segment_duration: "${dataset.segment_duration}"}
optim:
  epochs: 10
  updates_per_epoch: 200
  accumulate: 4
  optimizer: adamw
  lr: 2e-5
  adam: {betas: [0.9, 0.95], weight_decay: 0.01}
logging: {every: 10}
