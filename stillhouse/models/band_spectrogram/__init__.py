"""A diffusion decoder that generates the magnitudes of a spectrogram."""
