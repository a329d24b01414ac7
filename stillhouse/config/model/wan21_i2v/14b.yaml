# @package model
family: wan
patch: 2
width: 5120
depth: 40
heads: 40
ffn: 13824
pretrained: Wan-AI/Wan2.1-I2V-14B-480P-Diffusers
