# @package _global_
# What the recipes for FLUX.1, SD3.5, SDXL, Sana and Z-Image share. They are laid out for eight
# 80 GB GPUs, and have never been run. Give datasource.train, prepared with the model's --encode.
autocast: true
activation_checkpointing: true
fsdp: {use: true}

dataset:
  batch_size: 16
  num_workers: 2
  valid: {batch_size: 8}
  evaluate: {batch_size: 8}
  generate: {num_samples: 16, batch_size: 8}

generate: {every: 2}
checkpoint: {every: 100}
