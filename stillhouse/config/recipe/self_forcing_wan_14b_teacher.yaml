# @package _global_
# A 1.3B critic, and the ode_init run that student names, under the 14B teacher.
defaults:
  - self_forcing_wan
  - _self_

teacher: //pretrained/Wan-AI/Wan2.1-T2V-14B-Diffusers
critic: //pretrained/${model.pretrained}
