# @package _global_
defaults:
  - override /domain: distillation

solver: dmd

critic: null  # null starts from the teacher

dmd:
  steps: [1000]  # the student's noise levels, as 1000 x sigma, descending
  warp: false  # pass the steps through the shift
  sampler: stochastic  # or ode
  rollout: simulate  # or data_latent
  last_step_only: false  # with simulate: train the last step's output, not a drawn step's
  interval: 5  # critic updates for each student update
  guidance: null  # of the teacher: 1 means none; null: its card's
  guidance_2: null  # for its low-noise expert, if it has two; null: as guidance
  # The noise levels at which samples are scored: drawn, shifted, then clamped.
  times: uniform  # or logit_normal
  shift: 1.0
  sigma_min: 0.02
  sigma_max: 0.98
  critic_optim:
    optimizer: adamw
    lr: 5e-4
    max_norm: 1.0
    adam: {betas: [0.0, 0.99], weight_decay: 0.01, eps: 1e-8}
  gan:
    weight: 0.0  # in the student's loss; 0 builds no GAN head
    critic_weight: 0.01  # in the critic's loss

# The student's. Lengths count critic updates; the EMA counts the student's.
optim:
  adam: {betas: [0.0, 0.99], weight_decay: 0.01}
  ema: {use: true, decay: 0.98}
