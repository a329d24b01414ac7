# @package _global_
# The keys of every solver that trains a student and compares it with its teacher.
defaults:
  - denoiser
  - _self_

teacher: auto  # a reference; auto is the solver=flow run on the same data and model
student: null  # null starts from the teacher

compare:
  against: data  # or teacher: score against its samples
  teacher_steps: null  # null: its card's
