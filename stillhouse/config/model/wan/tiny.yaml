# @package model
family: wan
patch: 6
width: 96
depth: 4
heads: 6
ffn: 192
text_length: 8
text_encoder: google-t5/t5-small
