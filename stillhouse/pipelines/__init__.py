"""Inference with a saved model. Nothing here imports a solver."""
