# @package _global_
# The published settings, for GPUs. model=lm/small, lm/medium or lm/large chooses them.
# dadam cannot be sharded: with fsdp.use, set optim.optimizer=adamw optim.lr=1e-4.
compression_model_checkpoint: //pretrained/facebook/encodec_32khz
autocast: true
classifier_free_guidance: {training_dropout: 0.3}
dataset:
  batch_size: 192
  num_workers: 4
  segment_duration: 30.0
  train: {word_dropout: 0.3}
  valid: {num_samples: 1024, segment_duration: "${dataset.segment_duration}"}
  evaluate: {num_samples: 1024, segment_duration: "${dataset.segment_duration}"}
  generate: {num_samples: 32, segment_duration: "${dataset.segment_duration}"}
evaluate:
  metrics: {fad: true, kld: true, text_consistency: true}
generate: {every: 25}
optim:
  epochs: 500
  updates_per_epoch: 2000
  optimizer: dadam
  lr: 1.0
  ema: {use: true, updates: 10}
schedule:
  cosine: {warmup: 4000}
