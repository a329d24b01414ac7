# @package _global_
# The released Qwen-Image (20B) in four steps, with the student and the critic as adapters on the
# one teacher, for eight 80 GB GPUs. It has never been run.
# Give datasource.train, prepared with --encode //pretrained/Qwen/Qwen-Image.
defaults:
  - override /solver: dmd
  - override /dset: images

teacher: //pretrained/Qwen/Qwen-Image
autocast: true
activation_checkpointing: true
fsdp: {use: true}
lora: {rank: 64}

dmd:
  steps: [1000, 750, 500, 250]
  warp: true
  shift: 3.0
  guidance: 4.0
  critic_optim: {lr: 1e-4}

dataset:
  batch_size: 16
  num_workers: 2
  valid: {batch_size: 8}
  evaluate: {batch_size: 8}
  generate: {num_samples: 16, batch_size: 8}

optim: {epochs: 10, lr: 5e-5}
generate: {every: 2}
checkpoint: {every: 100}
