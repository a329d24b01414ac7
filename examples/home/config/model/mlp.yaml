# @package model
family: mlp
width: 48
depth: 3
