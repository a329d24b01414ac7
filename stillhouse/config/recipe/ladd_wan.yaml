# @package _global_
# model=wan/1.3b or model=wan/14b chooses this. Give datasource.train, with clips. It has never been run.
defaults:
  - wan
  - ladd_videos_pretrained
  - _self_
  - override /model: wan/1.3b
  - override /solver: ladd
  - override /dset: videos

teacher: //pretrained/${model.pretrained}
optim: {epochs: 20}
