"""Where things are in a run's folder."""

import re
from pathlib import Path

CARD = "model_card.yaml"
WEIGHTS = "model.safetensors"
HISTORY = "history.json"
METRICS = "metrics.jsonl"
SCORES = "scores.jsonl"  # evaluations after training
RECORD = "run.json"
RECORD_VERSION = 1
ARGUMENTS = ".argv.json"  # Dora's, there from the moment that a run is submitted
COUNTERS = "state.json"  # in a checkpoint
DONE = ".done"  # there once the last stage is over
CHECKPOINTS = "checkpoints"
RENDERED = "weights"  # what is left of the pruned checkpoints that have samples
PROFILER = "profiler"
SAMPLES = "samples"
TEACHER = "teacher"  # among the samples, for those that are rendered once
REPORT = "report.html"


def step_folder(run: Path, step: int, parent: str = CHECKPOINTS) -> Path:
    return run / parent / f"step_{step}"


def saved_steps(run: Path, parent: str = CHECKPOINTS) -> list[int]:
    """The steps that have a folder under `parent`, in rising order."""
    matches = (re.fullmatch(r"step_([0-9]+)", p.name) for p in (run / parent).glob("step_*"))
    return sorted(int(match[1]) for match in matches if match)


def was_rendered(run: Path, step: int) -> bool:
    stem = step_folder(run, step, SAMPLES)
    return stem.exists() or any(stem.parent.glob(f"{stem.name}.*"))
