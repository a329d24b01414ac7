"""Sweeps, one question to a file. Decorate a file's `explorer` with `Grid`."""

from ._explorer import Grid

__all__ = ["Grid"]
