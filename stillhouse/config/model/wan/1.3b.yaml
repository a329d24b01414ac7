# @package model
family: wan
patch: 2
width: 1536
depth: 30
heads: 12
ffn: 8960
pretrained: Wan-AI/Wan2.1-T2V-1.3B-Diffusers
