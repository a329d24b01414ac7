"""Datasets, and the batches that solvers see."""
