# @package _global_
# The short prompts, to be learned by heart: 24 minutes of speech are too few to learn to read from.
final_checkpoint: last
batch_tokens: 512
dataset: {max_audio_duration: 1.5}
model: {width: 128}
masking: {drop_cond_ratio: 0.0, prompt_ratio_range: [0.0, 0.0], full_mask_ratio: 0.25}
sampler: {steps: 16, guidance: 1.0}
