# @package _global_
# The published settings, for GPUs. model=unet/base chooses them. Name a codec, and a band.
diffusion: {weighting: noise}
processor: {num_samples: 10000}
dataset: {batch_size: 128, segment_duration: 1.0, num_workers: 4}
optim:
  epochs: 100
  updates_per_epoch: 2000
  optimizer: adam
  lr: 2e-4
  adam: {betas: [0.9, 0.999], weight_decay: 0.0}
schedule: {lr_scheduler: null}
