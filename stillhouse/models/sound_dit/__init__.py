"""A diffusion transformer on the latents of a codec."""
