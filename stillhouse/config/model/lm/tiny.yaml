# @package model
family: musicgen
width: 96
depth: 3
heads: 3
text_encoder: google-t5/t5-small
melody: false  # true: it also follows a tune, and the conditions stand before the tokens
