# @package model
family: tts
backbone: null  # a decoder of transformers, as a hub id or a folder; null: a fresh one on bytes,
width: 96  # of these sizes
depth: 4
heads: 4
