"""Model cards, references to them, and inference. Nothing here imports a solver."""
