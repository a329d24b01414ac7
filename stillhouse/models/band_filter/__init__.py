"""A diffusion decoder that denoises by filtering a spectrogram."""
