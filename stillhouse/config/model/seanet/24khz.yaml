# @package _global_
sample_rate: 24000
model: {family: seanet, ratios: [8, 5, 4, 2], n_filters: 32, lstm: 2, dimension: 128, causal: true}
rvq: {n_q: 32, bins: 1024, q_dropout: true}
