# @package model
family: musicgen
width: 1536
depth: 48
heads: 24
text_encoder: google-t5/t5-base
melody: false
