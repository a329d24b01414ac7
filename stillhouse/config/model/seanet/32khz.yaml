# @package _global_
sample_rate: 32000
model: {family: seanet, ratios: [8, 5, 4, 4], n_filters: 64, lstm: 2, dimension: 128, causal: false}
rvq: {n_q: 4, bins: 2048, q_dropout: false}
