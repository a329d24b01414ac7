"""Builds the audio solvers' objects from the config."""
