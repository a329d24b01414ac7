# @package model
family: spectral
frame_rate: 50
width: 160
encoder_depth: 2
decoder_depth: 4
dimension: 32
