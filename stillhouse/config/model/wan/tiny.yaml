# @package model
family: wan
patch: 6
width: 96
depth: 4
heads: 6
# Left out, ffn is four times the width, and text_length, the tokens that it reads, is 512.
ffn: 192
text_length: 8
text_encoder: google-t5/t5-small
