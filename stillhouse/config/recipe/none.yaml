# @package _global_
# recipe=none leaves out the settings that are tuned for a solver and a dset.
