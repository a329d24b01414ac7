# @package _global_
compression_model_checkpoint: //pretrained/kyutai/mimi
n_q: 4
final_checkpoint: last
batch_tokens: 512
dataset:
  batch_size: 4
  train: {num_samples: 6000}
model: {width: 128}
masking: {prompt_ratio_range: [0.0, 0.0], full_mask_ratio: 0.25, language_ratio: 1.0}
sampler: {steps: 32, guidance: 1.1, position_temperature: 1.0, layer_penalty_factor: 30.0}
optim: {epochs: 8, updates_per_epoch: 800, adam: {weight_decay: 0.1}}
generate: {every: null}
