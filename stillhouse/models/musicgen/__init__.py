"""MusicGen and AudioGen's language model."""
