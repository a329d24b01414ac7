# @package _global_
# model=wan/1.3b or model=wan/14b chooses this. Give datasource.train. It has not been trained.
defaults:
  - wan
  - meanflow_videos_pretrained
  - _self_
  - override /model: wan/1.3b
  - override /solver: meanflow
  - override /dset: videos

teacher: //pretrained/${model.pretrained}
optim: {epochs: 20}
