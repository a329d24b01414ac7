# @package _global_
# For a fresh model on a CPU. A run from //pretrained/ gets musicgen_pretrained.
dataset:
  batch_size: 8
  segment_duration: 2.0
  valid: {num_samples: 64, segment_duration: "${dataset.segment_duration}"}
  evaluate: {num_samples: 64, segment_duration: "${dataset.segment_duration}"}
  generate: {segment_duration: "${dataset.segment_duration}"}
optim: {epochs: 5, updates_per_epoch: 400}
