"""A run keeps its signature, and so its folder, in every later release."""

import json

import pytest
from signatures import PINNED, pin_of, signatures_in

from stillhouse.config.config_files import options
from stillhouse.launch.sweeps import grid_files

# Tests that compose the same configs go to one worker, which caches what Hydra returns.
pytestmark = pytest.mark.xdist_group("composing")

BATCHES = json.loads(PINNED.read_text())
RUNS = {run: (batch, pin) for batch in BATCHES for run, pin in batch["runs"].items()}
GRIDS = {grid: pin for batch in BATCHES for grid, pin in batch["grids"].items()}


@pytest.mark.parametrize("command", RUNS)
def test_a_run_keeps_its_signature_and_its_settings(command):
    batch, pin = RUNS[command]
    assert pin_of(command, set(batch["keys"].split())) == pin


@pytest.mark.parametrize("grid", GRIDS)
def test_a_grid_keeps_its_runs(grid):
    assert signatures_in(grid) == GRIDS[grid]


def test_every_recipe_model_and_grid_is_pinned():
    wanted = {f"{group}={name}" for group in ("recipe", "model") for name in options(group)}
    missing = wanted - {word for command in RUNS for word in command.split()}
    assert not missing | (grid_files().keys() - GRIDS.keys()), "Run `python tests/signatures.py`."
