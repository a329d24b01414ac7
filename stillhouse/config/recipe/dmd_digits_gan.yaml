# @package _global_
# DMD2 with the GAN term, by which the data correct a poor teacher.
defaults:
  - dmd_digits
  - _self_
  - override /solver: dmd

dmd:
  gan:
    weight: 2.0
    features: teacher
    head:
      sigma_max: 0.52
      r1_weight: 10.0  # without it the head wins, and the student loses variety
      optim: {lr: 3e-3}

optim:
  lr: 5e-4

# With rates that decay to zero, the last epoch was worse than the one before.
schedule:
  lr_scheduler: linear_warmup
  linear_warmup: {warmup: 50}
