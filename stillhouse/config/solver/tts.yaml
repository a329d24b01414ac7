# @package _global_
defaults:
  - override /domain: audio
  - override /model: bytes/tiny

solver: tts

# A reference. auto is the codec that prepared data names, or the solver=compression run on this data.
compression_model_checkpoint: auto
n_q: null  # model its first so many codebooks; null: all. Tokens with no codec need this,
card: null  # and the size of a codebook
codebook_weights: null  # of their losses; null: falling in pairs, as in 8,8,6,6,4,4,2,2

datasource:
  kind: speech

batch_tokens: 1024  # in a pack
shuffle_buffer: 2000  # examples that are shuffled and packed together
dataset:
  batch_size: 2  # packs per update, over all ranks and micro-batches
  evaluate: {batch_size: 16}  # utterances that are spoken at once

masking:  # the chance for each example, or a range to draw from
  drop_cond_ratio: 0.1  # audio alone, for guidance
  prompt_ratio_range: [0.0, 0.3]  # the share of its frames that are given
  mask_ratio_range: [0.0, 1.0]  # the share of the other cells that are hidden
  full_mask_ratio: 0.0  # all of those are hidden
  language_ratio: 0.8  # these are kept, if it has them
  instruct_ratio: 1.0
  only_instruct_ratio: 0.5  # after that last draw, the prompt goes, even with no instruction
  use_pinyin_ratio: 0.3

lora:
  rank: null  # null trains the whole model
  alpha: null  # null: the rank
  target_modules: null  # names of linear layers; null: all in the blocks

sampler:
  steps: 32
  guidance: 3.0  # 1 is none; OmniVoice calls this scale 2
  shift: 0.1  # below 1, early steps reveal fewer cells
  layer_penalty_factor: 5.0  # which lets the first codebooks go first
  position_temperature: 5.0  # the noise in the choice of cells
  temperature: 0.0  # 0: each cell's likeliest code; otherwise drawn from the top tenth
  denoise: false  # mark a voice as noisy, for a model that was trained on such prompts
  longest_s: 30.0  # a longer text is spoken in chunks
  chunk_s: 15.0  # of at most this

final_checkpoint: best  # by dev's ce; or last. The run's card names it, and both are kept

generate:
  prompts: null  # texts for the samples; null: some of dev

# For a small fresh model on a CPU. A run with model.backbone gets recipe=tts_pretrained.
optim:
  epochs: 5
  updates_per_epoch: 500
  optimizer: muon
  lr: 5e-3
  adam: {betas: [0.9, 0.95], weight_decay: 0.05}
schedule:
  lr_scheduler: cosine
  cosine: {warmup: 100}
logging:
  every: 100
