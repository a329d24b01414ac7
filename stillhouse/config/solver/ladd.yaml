# @package _global_
defaults:
  - override /domain: distillation

solver: ladd

ladd:
  steps: [1000]  # the student's noise levels, as 1000 x sigma, descending
  sampler: stochastic  # or ode
  rollout: data_latent  # noises real data to a drawn step; simulate reaches it as inference does
  last_step_only: false  # with simulate: train the last step's output, not a drawn step's
  head:  # on the frozen teacher's features
    # Its noise levels: a uniform draw, shifted, then scaled to lie between these two.
    shift: 1.0
    sigma_min: 0.02
    sigma_max: 0.98
    r1_weight: 0.0  # of the approximate R1 penalty, which costs a pass of the teacher
    r1_noise: 0.1  # the deviation of its perturbation
    optim:
      optimizer: adamw
      lr: 1e-3
      max_norm: 1.0
      adam: {betas: [0.5, 0.99], weight_decay: 0.01, eps: 1e-8}

optim:  # the student's
  adam: {betas: [0.0, 0.99], weight_decay: 0.01}
  ema: {use: true, decay: 0.98}
