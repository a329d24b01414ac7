"""Where things are in a run's folder."""

import re
from pathlib import Path

CARD = "model_card.yaml"
WEIGHTS = "model.safetensors"
HISTORY = "history.json"
METRICS = "metrics.jsonl"
RECORD = "run.json"
COUNTERS = "state.json"  # in a checkpoint
DONE = ".done"  # there once the last stage is over


def step_folder(run: Path, step: int) -> Path:
    return run / "checkpoints" / f"step_{step}"


def saved_steps(run: Path) -> list[int]:
    """In rising order."""
    matches = (re.fullmatch(r"step_([0-9]+)", p.name) for p in (run / "checkpoints").glob("step_*"))
    return sorted(int(match[1]) for match in matches if match)
