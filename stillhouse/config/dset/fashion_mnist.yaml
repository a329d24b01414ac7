# @package _global_
# Fashion-MNIST, 28x28. datasource.train names a folder of its IDX files; null is Debian's.
defaults:
  - override /model: dit/small

datasource:
  kind: fashion_mnist

dataset:
  batch_size: 64
  valid: {num_samples: 2000}
