# @package _global_
defaults:
  - override /domain: audio
  - override /model: spectral/small

solver: compression

rvq:  # the model group has its sizes
  decay: 0.99
  kmeans_iters: 50
  dead_share: 0.1  # a code whose use falls below this share of the mean is replaced

losses:  # weights; 0 only logs a loss, and null leaves it out
  l1: 1.0
  l2: null
  mel: null
  mrstft: null
  msspec: 4.0
  sisnr: null
  adv: 4.0  # for each adversary
  feat: 4.0
  penalty: 1.0  # the quantiser's, which is not balanced

balancer:
  balance_grads: true  # a weight is then its loss's share of the gradient
  total_norm: 1.0
  ema_decay: 0.999
  per_batch_item: true

adversarial:
  adversaries: []  # of msd, mpd and msstftd; each has an optimizer like the codec's
  every: 1  # each trains with a probability of 1 over this
  adv_loss: hinge  # or hinge2, mse
  feat_loss: l1  # or l2
  normalize: true  # the mean over an adversary's networks, and not the sum
  adv_scale: 1.0  # factors on losses.adv and losses.feat, for an adversary that is
  feat_scale: 1.0  # too small for the paper's weights

msd: {scales: 3, filters: 16, max_filters: 1024}
mpd: {periods: [2, 3, 5, 7, 11], n_layers: 5, kernel_size: 5, stride: 3, filters: 8, filter_scales: 4, max_filters: 1024}
# A power below 1 compresses the magnitudes that it sees.
msstftd: {filters: 32, n_ffts: [1024, 2048, 512, 256, 128], hop_lengths: null, win_lengths: null, power: 1.0}

mel: {n_fft: 1024, hop_length: 256, win_length: null, n_mels: 64, f_min: 64, f_max: null, normalized: false, floor_level: 1e-5}
msspec: {range_start: 6, range_end: 11, alphas: false, n_mels: 64, f_min: 64, f_max: null, normalized: true, floor_level: 1e-5}
mrstft: {n_ffts: [1024, 2048, 512], hop_lengths: [120, 240, 50], win_lengths: [600, 1200, 240], factor_sc: 0.5, factor_mag: 0.5, normalized: false}
sisnr: {segment: 5.0}

dataset:
  segment_duration: 0.5

# For a small codec on a CPU. recipe=compression_seanet has the published settings.
optim:
  optimizer: muon
  lr: 5e-3
  max_norm: 0.0
  adam: {betas: [0.9, 0.99], weight_decay: 0.01}
schedule:
  lr_scheduler: cosine
  cosine: {warmup: 100}
logging:
  every: 100
