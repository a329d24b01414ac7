# @package _global_
# What all of `stillhouse job`'s workloads share.
seed: 1000
activation_checkpointing: true
fsdp: {use: true}
optim:
  epochs: null
  updates_per_epoch: 200  # the period of validation
  max_updates: 1000
  accumulate: 8
  max_norm: 1.0
  adam: {weight_decay: 1e-4}
  ema: {unbias: false}
checkpoint: {every: 500, keep_last: 3, keep_rendered: true}
logging: {every: 1}
wandb: {mode: offline}
