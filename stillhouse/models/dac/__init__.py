"""DAC, a released codec."""
