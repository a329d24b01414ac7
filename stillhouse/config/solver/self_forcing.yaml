# @package _global_
# DMD2's keys, with a causal student.
defaults:
  - dmd
  - _self_

solver: self_forcing

student: auto  # the solver=ode_init run under the same teacher; null starts from the teacher

dmd:
  steps: [1000, 750, 500, 250]
  warp: true
  shift: 5.0

self_forcing:
  same_step_across_blocks: true  # all chunks leave the sampler at one drawn step
  start_gradient_frame: 0  # chunks that begin before this latent frame get no gradient
  context_noise: 0.0  # the sigma at which a finished chunk enters the cache
  extra_chunks: 0  # a rollout goes on for up to so many more chunks, and only its end is scored
  student_recipe: null  # that trains student=auto, under its own teacher; null: ode_init's default

causal: {chunk_size: null, local_attn_size: null, sink_size: null}  # as in ode_init.yaml

optim:
  ema: {decay: 0.99}
