# @package _global_
defaults:
  - override /domain: audio
  - override /model: lm/tiny

solver: musicgen

compression_model_checkpoint: auto  # a reference; auto is the solver=compression run on this data
n_q: null  # model its first so many codebooks; null: all

classifier_free_guidance:  # the chance for each sample
  training_dropout: 0.1  # of losing all its conditions,
  melody_dropout: 0.5  # and of losing its melody

lora:
  rank: null  # null trains the whole model
  alpha: null  # null: the rank
  target_modules: null  # names of linear layers; null: all in the blocks

cache:  # keep whole recordings' tokens and captions' embeddings on disk, and cut segments from them
  use: false
  path: null  # null: cache/ in Dora's folder

sampler:
  guidance: 3.0
  temperature: 1.0  # 0: always the likeliest token
  top_k: 250  # 0: all
  top_p: 0.0  # 0: all

generate:
  prompts: null  # captions for the samples; null: those of the generate split

dataset:
  batch_size: 16
  segment_duration: 1.0  # the window; longer clips are scored on this much of them
  info_fields_required: false
  train: {shuffle: true, merge_text_p: 0.25, drop_desc_p: 0.5, drop_other_p: 0.5}

# For a small model on a CPU. model=lm/small and up come with the published settings.
optim:
  optimizer: muon
  lr: 5e-3
  adam: {betas: [0.9, 0.95], weight_decay: 0.1}
schedule:
  lr_scheduler: cosine
  cosine: {warmup: 100}
logging:
  every: 100
