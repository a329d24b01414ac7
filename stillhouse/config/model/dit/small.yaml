# @package model
family: dit
patch: null  # the largest that tiles the data and leaves tokens half the width
width: 128
depth: 4
heads: 4
