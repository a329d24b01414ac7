# @package model
family: band_unet
widths: [16, 48, 96]
stride: 4
