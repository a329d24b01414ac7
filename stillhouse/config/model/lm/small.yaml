# @package model
family: musicgen
width: 1024
depth: 24
heads: 16
text_encoder: google-t5/t5-base
melody: false
