# @package model
family: wan
patch: null  # the largest that tiles the data and leaves tokens half the width
width: 128
depth: 4
heads: 8
ffn: 512
text_length: 64
text_encoder: google-t5/t5-small
