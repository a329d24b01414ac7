# @package model
family: band_unet
widths: [48, 192, 768, 3072]
stride: 4
