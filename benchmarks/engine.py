"""Whole epochs of `dora run solver=flow`, against a bare loop over the same step.

An epoch is timed from its first update to the next epoch's first, so it has the loading, logging
and saving. Its validation and samples are work of another kind, and are timed apart. The bare
loop has one batch, and takes its turn every 20 updates.
"""

import contextlib
import io
import os
import statistics
import time
from unittest import mock

import torch

from stillhouse.base.rng import Rng
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.engine.experiment import Experiment
from stillhouse.engine.world import World
from stillhouse.launch.main import Main
from stillhouse.launch.run import launch

from .comparison import Result, advance
from .measuring import flops, peak_bytes, seconds
from .solvers import SCRATCH, training

_EPOCHS, _TURN = 3, 20


def engine():
    def measure(device, turns, peak):
        argv = ["solver=flow", f"device={device.type}", f"num_threads={torch.get_num_threads()}"]
        cfg, epochs = compose(argv).cfg, min(turns, _EPOCHS)
        parts, updates = assemble(cfg, World(device), "benchmark"), cfg.optim.updates_per_epoch
        batches, starts, bare_s, apart_s = next(parts.data), [], [], []

        def bare(count=_TURN):
            for step in range(count):
                parts.solver.step(iter([batches]), Rng(0, "train", step, device=device))

        def update(experiment, *arguments):
            if experiment.step % updates == 0:
                starts.append(time.perf_counter())
                bare_s.append(0.0)
                apart_s.append(0.0)
            if experiment.step % _TURN == 0:
                bare_s[-1] += seconds(bare, device)
            own_update(experiment, *arguments)

        def apart(stage):
            def timed(*arguments):
                began, result = time.perf_counter(), stage(*arguments)
                apart_s[-1] += time.perf_counter() - began
                return result

            return timed

        bare()
        own_update, quiet = Experiment._update, io.StringIO()
        stages = {name: apart(getattr(Experiment, name)) for name in ("_evaluate", "_generate")}
        with (
            mock.patch.multiple(Experiment, _update=update, **stages),
            mock.patch.dict(os.environ, STILLHOUSE_DIR=str(SCRATCH / "engine")),
            contextlib.redirect_stdout(quiet),
            contextlib.redirect_stderr(quiet),
        ):
            launch(Main(), [*argv, f"optim.max_updates={epochs * updates + 1}"])
        ours_s = [starts[i + 1] - starts[i] - bare_s[i] - apart_s[i] for i in range(epochs)]
        step_s, work = statistics.median(ours_s) / updates, flops(lambda: bare(1))
        memory = peak_bytes(lambda: advance(training(argv, device), 2), device)
        return Result(
            [bare_s[i] / ours_s[i] for i in range(epochs)],
            [
                f"ours: {1000 * step_s:.4g} ms a step, peak {memory / 1e6:.0f} MB, "
                f"{work / step_s / peak:.0%} of the matrix-product peak",
                f"validation and samples: {statistics.median(apart_s):.1f} s after {updates} steps",
            ],
        )

    return measure
