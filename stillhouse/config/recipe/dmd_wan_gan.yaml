# @package _global_
# dmd_wan with the GAN term, at FastGen's weight. Give datasource.train, with clips. It has never been run.
defaults:
  - dmd_wan
  - _self_

dmd:
  gan:
    weight: 0.03
    features: teacher
    head:
      shift: 5.0
      sigma_max: 0.85  # the digits' 0.52, under that shift
      r1_weight: 0.1
      optim: {lr: 1e-4}
