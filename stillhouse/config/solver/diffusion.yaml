# @package _global_
defaults:
  - override /domain: audio
  - override /model: unet/small

solver: diffusion

compression_model_checkpoint: auto  # a reference; auto is the solver=compression run on this data
n_q: null  # decode its first so many codebooks; null: all

filter:  # the run trains one of these mel-spaced bands
  n_bands: 1
  idx_band: 0

processor:  # the equaliser
  power_std: 0.0  # 1 gives its bands the levels of white noise; 0: there is none
  n_bands: 8
  num_samples: 512  # segments that the data's levels are measured on

diffusion:  # betas are evenly spaced in their beta_exp-th root
  beta_t0: 1e-5
  beta_t1: 0.029
  beta_exp: 7.5
  num_steps: 1000
  weighting: even  # or noise: the plain error of the noise, as in the paper

sampler:
  steps: 20
  clip: 5.0
  temperature: 1.0  # below 1, samples have less variety and keep closer to their codes

dataset:
  segment_duration: 0.5

optim:
  optimizer: muon
  lr: 2e-3
  adam: {betas: [0.9, 0.99], weight_decay: 0.01}
schedule:
  lr_scheduler: cosine
  cosine: {warmup: 100}
logging:
  every: 100
