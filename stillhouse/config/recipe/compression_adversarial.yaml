# @package _global_
# EnCodec's losses, with a codec and an adversary that are small enough for a CPU.
# Give datasource.train.
defaults:
  - compression_audio
  - _self_
  - override /solver: compression
  - override /dset: audio

losses: {l1: 0.1, msspec: 2.0}
# At the paper's weights, the codec erases each cue as soon as so small an adversary finds it.
adversarial: {adversaries: [msstftd], adv_scale: 0.025, feat_scale: 0.25}
msstftd: {filters: 8, n_ffts: [512, 128], power: 0.3}
dataset: {batch_size: 4}
optim:
  epochs: 9
  updates_per_epoch: 450
  optimizer: adam
  lr: 1e-3
  adam: {betas: [0.5, 0.9], weight_decay: 0.0}
