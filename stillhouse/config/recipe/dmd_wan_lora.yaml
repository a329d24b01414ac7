# @package _global_
# DMD2 on Wan 2.1 1.3B for one 24 GB GPU, with the student and the critic as adapters on the one
# teacher. Give datasource.train. The rates are those of dmd_qwen_image, and are not tuned.
defaults:
  - dmd_wan
  - _self_

device_noise: true
text_encoder_dtype: bfloat16
fsdp: {use: false}
lora: {rank: 32, alpha: 64}
dmd:
  critic_optim: {lr: 1e-4}
dataset: {batch_size: 8}
optim: {lr: 5e-5}
