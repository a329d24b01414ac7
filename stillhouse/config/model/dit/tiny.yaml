# @package model
family: dit
patch: 4
width: 96
depth: 3
heads: 4
