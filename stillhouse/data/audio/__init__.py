"""Recordings, their manifests, and the segments that are drawn from them."""
