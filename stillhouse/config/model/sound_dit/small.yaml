# @package model
family: sound_dit
patch: 2  # latent frames in a token
width: 192
depth: 6
heads: 6
