# The keys that every solver has. Later entries of this list override earlier ones.
defaults:
  - _self_
  - model: dit/tiny
  - solver: flow
  - dset: digits
  - optional recipe: ${solver}_${dset}  # settings tuned for the pair, or recipe=NAME

seed: 0
device: auto  # CUDA if there is any, else the CPU; or cpu, cuda, cuda:N
num_threads: null  # null: torch's choice, shared between the processes of one machine
autocast: false  # bfloat16
compile: false
activation_checkpointing: false

continue_from: null  # start from a reference's architecture and weights
resume_from: null  # start from all of a run's training state, to extend it
freeze: []  # names of parameters or modules that do not train, with * as a wildcard
execute_only: null  # valid, evaluate or generate: run that stage on trained weights
allow_changes: false  # resume although a default, the data or a parent's weights changed
negative_prompt: null  # what guidance steers away from; null: the data's, a parent's, or none

model:
  ffn: null  # Wan's; null: four times the width
  text_length: null  # the tokens that Wan reads; null: 512
  pretrained: null  # a hub id or a folder, for the recipes of a published size
  text_encoder: sentence-transformers/all-MiniLM-L6-v2  # reads captions for a fresh model

lora:
  rank: null  # null trains whole models
  alpha: null  # null: the rank
  target_modules: null  # names of linear or convolutional layers; null: the family's own choice
  roles: null  # such as [student]; null: all that train

vsa:  # video sparse attention, for the Wan model that the run is for
  sparsity: null  # the share of key tiles that is skipped; null: as the model it starts from
  ramp_by: null  # if set, training starts at 0 and adds this much,
  ramp_every: 50  # after so many of that model's updates

score:
  features: pixels  # or dinov2; null scores nothing, and the last checkpoint is the best
  model: facebook/dinov2-small  # a hub id or a folder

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
  height: null  # in pixels, for prompts alone or dummy videos; null: the model's own
  width: null
  latent_frames: null  # longer clips are cut to this; null: the data's, or else the model's
  timestep_scale: null  # 1 or 1000, for parquet; null infers it
  allow_missing_text: false  # for latents: a file with no text_embed trains on zeros
  # num_samples is an upper limit; null means the whole split.
  train: {num_samples: null}
  valid: {num_samples: null, batch_size: 256}
  evaluate: {num_samples: null, batch_size: 256}
  generate: {num_samples: 80, batch_size: 256}

optim:
  epochs: 10
  updates_per_epoch: 500
  max_updates: null
  accumulate: 1  # micro-batches per update on each rank
  optimizer: adamw  # adam, adamw, dadam or muon
  lr: 1e-4
  max_norm: 1.0  # 0: no clipping
  adam:
    betas: [0.9, 0.999]
    weight_decay: 0.0
    eps: 1e-8
  ema:
    use: false
    decay: 0.99
    unbias: true
    start: 0  # updates before averaging begins
    updates: 1  # the period
    device: null  # null: the model's

# Each learner follows the schedule over its own updates.
schedule:
  lr_scheduler: null  # or the name of a section below
  step: {step_size: 1000, gamma: 0.5}
  exponential: {lr_decay: 0.999}
  cosine: {warmup: 0, lr_min_ratio: 0.0, cycle_length: 1.0}
  polynomial_decay: {warmup: 0, zero_lr_warmup_steps: 0, end_lr: 0.0, power: 1.0}
  inverse_sqrt: {warmup: 0, warmup_init_lr: 0.0}
  linear_warmup: {warmup: 0, warmup_init_lr: 0.0}

generate:
  every: 1  # epochs between pictures; null: only at the end
  prompts: null  # the class or caption of each row; null takes them from the data
  prompts_file: null  # for videos: a TXT, JSON or CSV file of more prompts
  frames: null  # of those videos; null: as in training

checkpoint:
  every: null  # updates; every epoch's end saves too
  keep_last: 2  # the best is kept as well; null keeps all
  keep_rendered: false  # keep the weights of every step that has samples
  background: true  # write while training goes on

logging:
  every: 50  # updates
  log_tensorboard: true
  log_wandb: false

wandb:
  project: stillhouse
  name: null
  group: null
  mode: null  # online or offline; null leaves it to WANDB_MODE

fsdp:
  use: false
  shard_size: null  # ranks that share one copy of a model; null: all
