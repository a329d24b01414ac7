# @package _global_
causal:
  chunk_size: 2
ode_init:
  times: [1000, 900, 750, 500, 0]
  teacher_steps: 16
  shift: 3.0
  trajectories: 4096
  batch_size: 128
optim:
  epochs: 3
  updates_per_epoch: 400
  optimizer: muon
  lr: 2e-3
schedule:
  lr_scheduler: cosine
  cosine: {warmup: 20}
logging:
  every: 100
