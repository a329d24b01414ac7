# @package model
family: band_spectrogram
frame_rate: 125  # of its STFT, whose windows span four frames
width: 192  # of the blocks, which see whole frames
depth: 4
bin_width: 8  # of the U-Net over neighbouring bins
