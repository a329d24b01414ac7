# @package model
family: band_filter
frame_rate: 100  # of its STFT, whose windows span four frames
width: 160
depth: 4
bin_width: 8  # of the convolution over neighbouring bins
