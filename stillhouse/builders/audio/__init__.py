"""From config to the objects of the audio solvers."""
