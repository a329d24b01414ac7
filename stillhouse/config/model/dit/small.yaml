# @package model
family: dit
patch: 7
width: 128
depth: 4
heads: 4
