# @package _global_
# What the recipes for the released Wan 2.1 share. They are laid out for eight GPUs. On more,
# optim.accumulate lowers itself; on fewer, set it to dataset.batch_size over their number.
negative_prompt: >-
  oversaturated colours, overexposed, frozen picture, blurry, subtitles, painting, washed out, low
  quality, compression artefacts, deformed hands, deformed face, extra limbs, cluttered background
autocast: true
compile: true
activation_checkpointing: true
kernels: {attention: cudnn}
fsdp: {use: true}
dataset: {batch_size: 64, num_workers: 2}
optim: {accumulate: 8, updates_per_epoch: 200}
checkpoint: {every: 50}
logging: {every: 1}
