# @package model
family: sound_dit
patch: 2  # latent frames in a token
width: 96
depth: 3
heads: 4
