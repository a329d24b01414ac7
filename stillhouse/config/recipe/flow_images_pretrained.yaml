# @package _global_
# A cautious start, for the whole model or for LoRA. It has not been tuned on released weights.
dataset:
  batch_size: 8
  valid: {batch_size: 4}
  evaluate: {batch_size: 4}
  generate: {num_samples: 9, batch_size: 3}

optim:
  lr: 2e-5

schedule:
  lr_scheduler: linear_warmup
  linear_warmup: {warmup: 50}
