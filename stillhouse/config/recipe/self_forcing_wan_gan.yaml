# @package _global_
# self_forcing_wan with the GAN term, at FastGen's weight. It needs clips, and has never been run.
defaults:
  - self_forcing_wan
  - _self_

dmd:
  gan:
    weight: 3e-3
    features: teacher
    head:
      shift: 5.0
      sigma_max: 0.85  # the digits' 0.52, under that shift
      r1_weight: 0.1
      optim: {lr: 1e-4}
