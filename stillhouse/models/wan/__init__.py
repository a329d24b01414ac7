"""Wan 2.1, for videos."""
