# @package model
family: tts
backbone: Qwen/Qwen3-0.6B
width: 1024
depth: 28
heads: 16
