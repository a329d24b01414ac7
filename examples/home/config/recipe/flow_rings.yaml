# @package _global_
# `solver=flow dset=rings`, and so `teacher=auto`, chooses this by its name.
flow: {times: uniform, shift: 0.5}  # the rings are told apart at low noise
sampler: {shift: 0.5}
