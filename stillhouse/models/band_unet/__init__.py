"""The diffusion decoder's network, for one frequency band."""
