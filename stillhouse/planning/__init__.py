"""Predicts what a run needs, by taking its real step on tensors that have no memory."""
