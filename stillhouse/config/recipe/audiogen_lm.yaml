# @package _global_
# The published settings, for GPUs. AudioGen's own 16 kHz codec is not released in transformers'
# layout, so this keeps MusicGen's. solver=compression model=seanet/16khz trains one like it.
defaults:
  - musicgen_lm
  - _self_

model: {text_encoder: google-t5/t5-large}
classifier_free_guidance: {training_dropout: 0.1}
dataset:
  batch_size: 128  # mixtures; AudioCraft counts the 256 clips that go into them
  segment_duration: 10.0
  train: {word_dropout: 0.0}
optim: {epochs: 100, optimizer: adamw, lr: 5e-4}
schedule:
  lr_scheduler: inverse_sqrt
  inverse_sqrt: {warmup: 3000}
