"""Mimi, a released codec."""
