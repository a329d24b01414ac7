# @package _global_
# model=wan/1.3b or model=wan/14b chooses this. Give datasource.train.
defaults:
  - wan
  - ode_init_videos_pretrained
  - _self_
  - override /model: wan/1.3b
  - override /solver: ode_init
  - override /dset: videos

teacher: //pretrained/${model.pretrained}
optim: {epochs: 15}
