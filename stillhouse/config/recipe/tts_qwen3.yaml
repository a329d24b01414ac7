# @package _global_
# OmniVoice's published settings, for 8 GPUs. Give datasource.train.
defaults:
  - tts_pretrained
  - _self_
  - override /model: qwen3/0.6b
  - override /solver: tts
  - override /dset: speech

autocast: true
batch_tokens: 8192
shuffle_buffer: 20000
dataset: {batch_size: 8, num_workers: 2}
optim: {epochs: 60, updates_per_epoch: 5000}
schedule:
  cosine: {warmup: 9000}
logging: {every: 100}
