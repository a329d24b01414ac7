# @package _global_
# LoRA on the released Qwen-Image (20B), for eight 80 GB GPUs. It has never been run.
# Give datasource.train, prepared with --encode //pretrained/Qwen/Qwen-Image.
defaults:
  - override /solver: flow
  - override /dset: images

continue_from: //pretrained/Qwen/Qwen-Image
autocast: true
activation_checkpointing: true
fsdp: {use: true}
lora: {rank: 32, alpha: 64}

flow: {shift: 2.0}
sampler: {steps: 50, guidance: 4.0}

dataset:
  batch_size: 16
  num_workers: 2
  valid: {batch_size: 8}
  evaluate: {batch_size: 8}
  generate: {num_samples: 16, batch_size: 8}

optim: {epochs: 6, lr: 1e-4}

schedule:
  lr_scheduler: linear_warmup
  linear_warmup: {warmup: 100}

checkpoint: {every: 100}
