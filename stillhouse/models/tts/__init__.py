"""The text-to-speech model."""
