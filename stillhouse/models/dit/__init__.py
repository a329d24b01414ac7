"""The diffusion transformer, for small image models."""
