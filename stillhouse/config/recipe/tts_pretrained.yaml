# @package _global_
# A cautious start for a pretrained backbone, or for fine-tuning. It has not been tuned.
optim:
  optimizer: adamw
  lr: 1e-4
  adam: {betas: [0.9, 0.999], weight_decay: 0.01}
dataset:
  evaluate: {num_samples: 16}
logging: {every: 10}
