# @package _global_
# Moving digits for image-to-video. Captions such as "a digit moving up" leave the digit to the
# first frame, and the scored clips show handwriting that is never trained on.
defaults:
  - override /model: wan/tiny

first_frame: true
datasource:
  kind: moving_digits_i2v
dataset:
  batch_size: 64
  valid: {num_samples: 300}
  evaluate: {num_samples: 1000}
  generate: {num_samples: 64}
checkpoint:
  keep_rendered: true
