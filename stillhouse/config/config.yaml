# The keys that every solver has. Later entries of this list override earlier ones.
defaults:
  - _self_
  - domain: denoiser  # or distillation or audio, which their solvers choose
  - model: dit/tiny
  - solver: flow
  - dset: digits
  - optional recipe: ${solver}_${dset}  # settings tuned for the pair, or recipe=NAME

seed: 0
device: auto  # CUDA if there is any, else the CPU; or cpu, cuda, cuda:N
num_threads: null  # null: torch's choice, shared between the processes of one machine
autocast: false  # bfloat16
tf32: true  # on a GPU, products in float32 round their inputs to 10 bits
compile: false
activation_checkpointing: false  # true recomputes each block; selective keeps attention's output
device_noise: false  # draw large noise on the device: quicker on a GPU, and other numbers than on a CPU

continue_from: null  # start from a reference's architecture and weights
resume_from: null  # start from all of a run's training state, to extend it
freeze: []  # names of parameters or modules that do not train, with * as a wildcard
execute_only: null  # valid, evaluate or generate: run that stage on trained weights
score_start: false  # validate and generate at step 0 too
allow_changes: false  # resume although a default, the data or a parent's weights changed

optim:
  epochs: 10
  updates_per_epoch: 500
  max_updates: null
  accumulate: 1  # micro-batches per update on each rank
  optimizer: adamw  # adam, adamw, dadam or muon
  lr: 1e-4
  max_norm: 1.0  # 0: no clipping
  adam:
    betas: [0.9, 0.999]
    weight_decay: 0.0
    eps: 1e-8
  ema:
    use: false
    decay: 0.99
    unbias: true
    start: 0  # updates before averaging begins
    updates: 1  # the period
    device: null  # null: the model's

# Each learner follows the schedule over its own updates.
schedule:
  lr_scheduler: null  # or the name of a section below
  step: {step_size: 1000, gamma: 0.5}
  exponential: {lr_decay: 0.999}
  cosine: {warmup: 0, lr_min_ratio: 0.0, cycle_length: 1.0}
  polynomial_decay: {warmup: 0, zero_lr_warmup_steps: 0, end_lr: 0.0, power: 1.0}
  inverse_sqrt: {warmup: 0, warmup_init_lr: 0.0}
  linear_warmup: {warmup: 0, warmup_init_lr: 0.0}

generate:
  every: 1  # epochs between samples; null: only at the end

checkpoint:
  every: null  # updates; every epoch's end saves too
  keep_last: 2  # the best is kept as well; null keeps all
  keep_rendered: false  # keep the weights of every step that has samples
  background: true  # write while training goes on

logging:
  every: 50  # updates
  log_tensorboard: true
  log_wandb: false

wandb:
  project: stillhouse
  name: null
  group: null
  mode: null  # online or offline; null leaves it to WANDB_MODE

profiler:  # writes profiler/trace.RANK.json in the run's folder, for Perfetto
  enabled: false
  wait: 5  # updates after each start or resume, which compile and warm up; fewer in a short run
  updates: 5

fsdp:
  use: false
  shard_size: null  # ranks that share one copy of a model; null: a node where that fits, else all

offload:  # what waits in the host's memory between its uses; no number changes
  frozen: false  # a teacher's blocks
  optimizer: false  # the moments of adam or adamw
  activations: false  # the blocks' inputs, which activation_checkpointing keeps

parallel:
  sequence: 1  # ranks that share each sample of a Wan model; it must divide the model's heads
  timeout_s: 3600  # how long a process waits for the others

kernels:
  attention: default  # torch's choice; or the one to prefer: cudnn, flash or efficient
  sparse: default  # FlexAttention on a GPU; or fastvideo, from the package fastvideo-kernel
