"""A solver's updates, without the run around them."""

import torch

from benchmarks.solvers import steps_of
from stillhouse.base.rng import Rng
from stillhouse.engine.solver import Preparing, Stage
from stillhouse.engine.world import World


def prepared_steps(parts, device, autocast=False):
    if isinstance(parts.solver, Preparing):
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            parts.solver.prepare(Stage("prepare", Rng(0), World(device), autocast))
    return steps_of(parts, device)
