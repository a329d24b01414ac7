# @package model
family: musicgen
width: 2048
depth: 48
heads: 32
text_encoder: google-t5/t5-base
melody: false
