# @package _global_
# f-distill, with FastGen's divergence and GAN weight for Wan. It has never been run.
defaults:
  - dmd_wan_gan
  - _self_

dmd:
  divergence: jensen_shannon
  gan:
    weight: 1e-3
    head: {sigma_max: 0.98}  # it gives the ratio at every level
