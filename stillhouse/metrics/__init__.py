"""Scores that do not depend on the model being evaluated."""
