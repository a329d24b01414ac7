"""X-codec, a released codec."""
