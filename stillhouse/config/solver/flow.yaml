# @package _global_
solver: flow

flow:
  times: logit_normal  # or uniform
  shift: 1.0  # above 1 trains more at high noise
  expert: null  # of a model of two: high or low trains that one alone, at its own noise levels
  cond_dropout: 0.1
  loss: l2
  # Trains a causal video model. A chunk sees the clean past (teacher), or a noisy one (diffusion).
  forcing: null

causal: {chunk_size: null, local_attn_size: null, sink_size: null}  # with forcing; as in ode_init.yaml

sampler:
  method: euler  # or heun, with two passes a step; or scheduler, that of continue_from's pipeline
  steps: 32
  shift: 1.0
  round_levels: true  # to a UNet's whole timesteps after that shift, as its export must
  guidance: null  # 1 means none; null: that of continue_from's card, or else 1
  guidance_2: null  # for a low-noise expert; null: as guidance

optim:
  adam: {betas: [0.9, 0.99], weight_decay: 0.01}
  ema: {use: true}
