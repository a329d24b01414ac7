"""Model cards, and the references that name them."""
