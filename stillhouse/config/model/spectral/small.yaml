# @package _global_
model:
  family: spectral
  frame_rate: 50
  width: 160
  encoder_depth: 2
  decoder_depth: 4
  dimension: 32
rvq:
  n_q: 8  # codebooks
  bins: 256  # codes in each
  q_dropout: false  # train on a drawn number of codebooks, so that the first few work alone
