"""The training loop, checkpoints, parallelism and preemption. Nothing here knows a task."""
