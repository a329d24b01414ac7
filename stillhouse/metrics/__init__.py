"""Scores that do not depend on the model they judge."""
