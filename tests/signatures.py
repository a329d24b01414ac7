"""The signature and the settings of every recipe, model and grid. Run this file to pin new ones."""

import hashlib
import json
import os
from pathlib import Path
from unittest import mock

from stillhouse.base.errors import UserError
from stillhouse.config.compose import compose, matches
from stillhouse.config.config_files import options
from stillhouse.config.solvers import SOLVERS
from stillhouse.launch.main import Main
from stillhouse.launch.stages import explored
from stillhouse.launch.sweeps import find_explorer, grid_files

PINNED = Path(__file__).with_suffix(".json")
# Keys that the denoisers came to share with the audio solvers.
SOUND_KEYS = ("compression_model_checkpoint", "cache.*", "dataset*.segment_duration")
GRID_DATA = {"STILLHOUSE_VIDEOS": "/videos", "STILLHOUSE_AUDIO": "/audio"}


def pin_of(command, keys):
    """A run's signature, and a hash of the values that it gives to `keys`."""
    run = compose(command.split())
    values = {key: value for key, value in run.experiment_keys.items() if key in keys}
    if run.cfg.solver == "flow" and "flow.forcing" not in keys:  # which brought it `causal.*`
        values = {key: value for key, value in values.items() if not key.startswith("causal.")}
    if run.cfg.DOMAIN != "audio" and "datasource.voices" not in keys:  # before denoisers of sounds
        values = {key: value for key, value in values.items() if not matches(key, SOUND_KEYS)}
    if run.cfg.solver == "diffusion" and values.get("sampler.temperature") == 1:  # as it always was
        del values["sampler.temperature"]
    digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:8]
    return f"{Main().xp_of(run).sig} {digest}"


def signatures_in(grid):
    with mock.patch.dict(os.environ, GRID_DATA):
        return " ".join(sorted(explored(Main(), find_explorer(grid))[0].sheeps))


def _commands():
    """Each choice with the solver that it is named after, or else with the first that takes it."""
    for group in ("recipe", "model"):
        for name in options(group):
            solver = next((each for each in SOLVERS if name.startswith(f"{each}_")), None)
            dset = name.removeprefix(f"{solver}_").removesuffix("_pretrained")
            data = f" dset={dset}" * (dset in options("dset"))
            for each in [solver] if solver else SOLVERS:
                try:
                    compose((command := f"solver={each}{data} {group}={name}").split())
                except UserError:
                    continue
                yield command
                break
            else:
                print(f"No solver takes {group}={name} alone.")


if __name__ == "__main__":
    # Each batch of pins lists the keys that it knew, so that later keys leave its hashes alone.
    batches = json.loads(PINNED.read_text()) if PINNED.exists() else []
    commands = [c for c in _commands() if not any(c in batch["runs"] for batch in batches)]
    grids = [g for g in grid_files() if not any(g in batch["grids"] for batch in batches)]
    keys = {key for command in commands for key in compose(command.split()).experiment_keys}
    if commands or grids:
        runs = {command: pin_of(command, keys) for command in commands}
        grids = {grid: signatures_in(grid) for grid in grids}
        batches.append({"keys": " ".join(sorted(keys)), "runs": runs, "grids": grids})
    PINNED.write_text(json.dumps(batches, indent=1) + "\n")
