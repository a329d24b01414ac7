# @package _global_
# model=wan/1.3b or model=wan/14b chooses this. Give datasource.train.
defaults:
  - wan
  - self_forcing_videos_pretrained
  - _self_
  - override /model: wan/1.3b
  - override /solver: self_forcing
  - override /dset: videos

# Set student to an ode_init run.
teacher: //pretrained/${model.pretrained}
optim: {epochs: 15}
