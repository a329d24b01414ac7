# @package _global_
solver: ode_init

# A reference; auto is the solver=flow run on the same data and model. A causal one, from
# flow.forcing, makes this Causal Forcing's second stage, which needs clips as well as prompts.
teacher: auto
student: null  # null starts from the teacher

ode_init:
  times: [995, 937, 833, 625, 0]  # of the cached states, as 1000 x sigma; the last is the target
  teacher_steps: 48  # Euler's; a time that is not on their grid adds one
  shift: 5.0  # of that grid
  guidance: null  # of the teacher: 1 means none; null: its card's
  trajectories: null  # null: one for each training example
  batch_size: null  # trajectories at a time, over all ranks; null: one for each rank
  teacher_recipe: null  # that trains teacher=auto; null: the default of solver=flow

causal:  # in latent frames; null: as the model that it starts from, or else the value in brackets
  chunk_size: null  # (3)
  local_attn_size: null  # (-1) the window, with the sinks and the chunk itself; -1 sees all the past
  sink_size: null  # (0) the first frames, which stay in the window

optim:
  adam: {betas: [0.9, 0.999], weight_decay: 0.01}
  ema: {use: true}
