"""Ways to save memory leave each solver's updates alone. Slow tests compare whole runs too."""

import itertools

import pytest
from steps import prepared_steps

from stillhouse.base.rng import CPU
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.engine.world import World

UPDATES = 4  # by which every learner has had its turn


def metrics_of(*argv):
    cfg = compose(argv).cfg
    steps = prepared_steps(assemble(cfg, World(), "test"), CPU, cfg.autocast)
    return [{k: float(v) for k, v in row.items()} for row in itertools.islice(steps, UPDATES)]


def test_checkpointing_accumulation_and_autocast_keep_the_losses(args):
    exact = metrics_of(*args)
    assert metrics_of(*args, "activation_checkpointing=true") == exact

    for ours, theirs in zip(metrics_of(*args, "optim.accumulate=3"), exact, strict=True):
        assert ours.keys() == theirs.keys()
        for key in (key for key in ours if key.endswith("loss")):
            assert ours[key] == pytest.approx(theirs[key], rel=1e-4, abs=1e-9), key

    rounded = metrics_of(*args, "autocast=true")
    assert rounded != exact
    assert [r["loss"] for r in rounded] == pytest.approx([r["loss"] for r in exact], rel=0.05)
