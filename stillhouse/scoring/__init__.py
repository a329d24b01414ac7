"""Scoring a folder of pictures, clips or sounds against a folder of real ones."""
