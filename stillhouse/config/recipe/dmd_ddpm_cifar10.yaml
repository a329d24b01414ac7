# @package _global_
# google/ddpm-cifar10-32 in four steps, within what a CPU does in half an hour. It needs no data.
defaults:
  - override /solver: dmd
  - override /dset: dummy

teacher: //pretrained/google/ddpm-cifar10-32

score:
  features: dinov2

compare:
  against: teacher
  teacher_steps: 20

dataset:
  batch_size: 4
  valid: {num_samples: 48}
  evaluate: {num_samples: 192}
  generate: {num_samples: 24, batch_size: 8}

dmd:
  steps: [900, 720, 500, 270]
  sampler: ode
  last_step_only: true
  interval: 1
  shift: 0.6  # what four steps lack is detail, which shows at low noise
  sigma_max: 0.9
  critic_optim: {lr: 3e-5}

optim:
  epochs: 4
  updates_per_epoch: 40
  lr: 5e-6
  ema: {decay: 0.9}

generate:
  every: null
