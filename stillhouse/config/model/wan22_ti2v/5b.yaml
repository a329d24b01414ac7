# @package model
family: wan
patch: 2
width: 3072
depth: 30
heads: 24
ffn: 14336
pretrained: Wan-AI/Wan2.2-TI2V-5B-Diffusers
