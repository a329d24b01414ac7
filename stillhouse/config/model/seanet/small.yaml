# @package _global_
model:
  family: seanet
  ratios: [5, 4, 4, 2]
  n_filters: 12
  lstm: 1
  dimension: 32
  causal: false
rvq: {n_q: 8, bins: 256, q_dropout: false}
