# @package _global_
batch_tokens: 512
masking: {prompt_ratio_range: [0.0, 0.7], full_mask_ratio: 0.25, instruct_ratio: 0.3}
sampler: {steps: 16, guidance: 1.5, longest_s: 0.85, chunk_s: 0.42}
