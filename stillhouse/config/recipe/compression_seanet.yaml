# @package _global_
# EnCodec's published settings, for GPUs. model=seanet/16khz, 24khz or 32khz chooses them.
losses: {l1: 0.1, msspec: 2.0}
adversarial: {adversaries: [msstftd]}
# Gradients are means over the batch here. Against the penalty, this matches sums over 8 clips a GPU.
balancer: {total_norm: 8.0}
dataset: {batch_size: 64, segment_duration: 1.0, num_workers: 4}
optim:
  epochs: 200
  updates_per_epoch: 2000
  optimizer: adam
  lr: 3e-4
  adam: {betas: [0.5, 0.9], weight_decay: 0.0}
  ema: {use: true}
schedule: {lr_scheduler: null}
