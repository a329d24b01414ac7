# @package model
family: dit
patch: 4
width: 32
depth: 2
heads: 2
