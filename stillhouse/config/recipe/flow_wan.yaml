# @package _global_
# model=wan/1.3b or model=wan/14b chooses this. Give datasource.train.
defaults:
  - wan
  - flow_videos_pretrained
  - _self_
  - override /model: wan/1.3b
  - override /solver: flow
  - override /dset: videos

continue_from: //pretrained/${model.pretrained}
optim: {epochs: 20}
