"""The UNets of DDPM and Stable Diffusion."""
