"""The path from data (sigma = 0) to noise (sigma = 1), and the ways back."""
