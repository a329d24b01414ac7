# @package _global_
# A 1.3B student and critic under the 14B teacher.
defaults:
  - dmd_wan
  - _self_

teacher: //pretrained/Wan-AI/Wan2.1-T2V-14B-Diffusers
critic: //pretrained/${model.pretrained}
student: //pretrained/${model.pretrained}
