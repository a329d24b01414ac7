# @package model
family: wan
patch: 6
width: 32
depth: 2
heads: 2
ffn: 32
text_length: 8
text_encoder: google-t5/t5-small
