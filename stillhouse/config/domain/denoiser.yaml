# @package _global_
# The keys that the solvers of denoisers share.
negative_prompt: null  # what guidance steers away from; null: the data's, a parent's, or none
fix_prompts: true  # pass prompts through ftfy where the model's pipeline does, as Wan's does
first_frame: null  # condition on each clip's, for image-to-video; null: if the model takes one
text_encoder_dtype: null  # as it is stored; or bfloat16, which halves a float32 one

# For sounds:
compression_model_checkpoint: auto  # whose latents a fresh model makes; auto trains one on this data
cache:  # encode the training clips once, at the start, and keep their latents on disk
  use: false
  path: null  # null: cache/ in Dora's folder

model:  # the `model` group adds its family's own keys
  pretrained: null  # a hub id or a folder, for the recipes of a published size
  text_encoder: sentence-transformers/all-MiniLM-L6-v2  # reads captions for a fresh model

lora:
  rank: null  # null trains whole models, unless init is set
  alpha: null  # null: the rank
  target_modules: null  # names of linear or convolutional layers; null: the family's own choice
  init: null  # a LoRA file that the trained model's adapters start as; it gives rank and alpha
  roles: null  # such as [student]; null: all that train

vsa:  # video sparse attention, for the Wan model that the run is for
  sparsity: null  # the share of key tiles that is skipped; null: as the model it starts from
  ramp_by: null  # if set, training starts at 0 and adds this much,
  ramp_every: 50  # after so many of that model's updates

score:
  features: pixels  # dinov2, or motion for clips; null scores nothing, but for held_out
  model: facebook/dinov2-small  # a hub id or a folder
  held_out: true  # dset=videos: hold out clips for a loss, and let null features mean motion
  max_clips: null  # generated for a score on motion; null: 8 if they are large, or else no limit
  long_rollout: null  # for a causal model: also score the end of clips this many times as long

datasource:
  kind: digits
  train: null
  valid: null
  evaluate: null
  generate: null

dataset:
  batch_size: 128  # samples per update, over all ranks and micro-batches
  num_workers: 0
  replicate: false  # every rank takes the whole batch
  shuffle: true
  fixed_noise: false  # each index always has the same noise and sigma, for aligning losses
  latent_size: null  # [height, width] for dummy and parquet; null infers it
  height: null  # in pixels, for prompts alone or dummy videos; null: the model's own.
  width: null  # With buckets, the two choose the card's size; null: the commonest
  latent_frames: null  # longer clips are cut to this; null: the data's, or else the model's
  segment_duration: null  # of sounds: the longest clip; null: the model's, or else the data's, up to 2 s
  timestep_scale: null  # 1 or 1000, for parquet; null infers it
  allow_missing_text: false  # for latents: a file with no text_embed trains on zeros
  # num_samples is an upper limit; null means the whole split. A split's own segment_duration can only shorten.
  train: {num_samples: null}
  valid: {num_samples: null, batch_size: 256, segment_duration: null}
  evaluate: {num_samples: null, batch_size: 256, segment_duration: null}
  generate: {num_samples: 80, batch_size: 256, segment_duration: null}

generate:
  prompts: null  # the class or caption of each row; null takes them from the data
  prompts_file: null  # for videos: a TXT, JSON or CSV file of more prompts
  frames: null  # of those videos; null: as in training
