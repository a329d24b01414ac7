# @package _global_
# For a fresh model. One from continue_from wants a far lower rate: see recipe=finetune.
optim:
  lr: 2e-3

schedule:
  lr_scheduler: cosine
  cosine: {warmup: 100}
