# @package _global_
defaults:
  - flow_images_pretrained
  - _self_

ladd:
  steps: [1000, 750, 500, 250]
  head:
    r1_weight: 0.1
    optim: {lr: 1e-4}

optim:
  lr: 5e-6
