# @package _global_
# For a fresh model. A run from //pretrained/ gets flow_images_pretrained.
optim:
  lr: 2e-3

schedule:
  lr_scheduler: cosine
  cosine: {warmup: 100}
