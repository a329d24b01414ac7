"""Stable Audio Open, on diffusers' classes."""
