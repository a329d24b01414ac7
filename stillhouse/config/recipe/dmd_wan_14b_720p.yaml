# @package _global_
# DMD2 on Wan 2.1 14B at 720p, for eight 80 GB GPUs that share each clip. Give datasource.train.
defaults:
  - dmd_wan_14b
  - _self_

parallel: {sequence: 8}
dataset: {height: 720, width: 1280}
