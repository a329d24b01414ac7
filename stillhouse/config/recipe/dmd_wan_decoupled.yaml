# @package _global_
# Decoupled DMD, with the settings of dmd_wan. It has never been run.
defaults:
  - dmd_wan
  - _self_

dmd: {decoupled: true}
