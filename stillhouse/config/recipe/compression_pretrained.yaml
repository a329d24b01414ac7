# @package _global_
# A cautious start for fine-tuning EnCodec. It has not been tuned on released weights.
defaults:
  - compression_seanet
  - _self_

dataset: {batch_size: 8}
rvq: {q_dropout: true}
optim: {epochs: 10, updates_per_epoch: 500, lr: 3e-5}
