"""Runs of MeanFlow, sCM and rCM: what the tests that take every solver leave out."""

import itertools

import pytest
import torch
from steps import prepared_steps
from support import (
    SHORT,
    card,
    history,
    logged,
    solver_arguments,
    train,
    weights,
)

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.base.rng import CPU
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.config.unused_keys import unused_keys
from stillhouse.engine.world import World
from stillhouse.launch.evaluation import evaluate
from stillhouse.models.dit.network import DiT

SCRATCH = ["solver=meanflow", "teacher=null", *SHORT[:-1], "meanflow.guidance=2", "optim.lr=5e-3"]
SOLVERS = ["meanflow", "scm", "rcm"]


def solver_of(*argv):
    return assemble(compose(argv).cfg, World(), "test")


def gradient_norms(*argv):
    steps = itertools.islice(prepared_steps(solver_of(*argv), CPU), 3)  # past the warm-up
    return [float(row["grad_norm"]) for row in steps]


def test_meanflow_trains_and_is_scored_with_no_teacher(finished):
    run = finished(*SCRATCH)
    assert not card(run)["parents"] and weights(run)["interval_proj.weight"].any()
    scores = history(run)[-1]["evaluate"]
    assert "fd" in scores and not any("/" in name for name in scores)
    assert evaluate(str(run), [], None).evaluation.scores == pytest.approx(scores)
    assert evaluate(str(run), ["meanflow.steps=[1000,400]"], None).evaluation.scores != scores


def test_a_flow_map_samples_in_any_number_of_steps(finished):
    run = finished(*SCRATCH)
    assert card(run)["sampler"] == {"method": "flow_map", "sigmas": [1.0]}
    model = stillhouse.load(run)
    one, same, three = (model.generate(["3"], steps=steps) for steps in (None, 1, 3))
    assert torch.equal(one, same) and not torch.equal(one, three)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.slow_except(solver=["scm"])
def test_a_small_finite_difference_gives_forward_modes_gradients(solver, teacher):
    argv = solver_arguments(solver, teacher)
    near, exact = gradient_norms(*argv, f"{solver}.finite_difference=3e-4"), gradient_norms(*argv)
    assert near == pytest.approx(exact, rel=0.01) and near != exact


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.slow_except(solver=["meanflow"])
def test_lora_trains_and_loads(solver, teacher):
    run = train(*solver_arguments(solver, teacher), "lora.rank=2", "optim.max_updates=4")
    ups = {name: tensor for name, tensor in weights(run).items() if "lora_B" in name}
    assert all(tensor.any() for tensor in ups.values())
    assert any("interval_proj" in name for name in ups) == (solver == "meanflow")
    assert stillhouse.load(run).generate(["3"]).isfinite().all()


@pytest.mark.slow
def test_compiled_blocks_keep_the_tangents(teacher):
    argv = [*solver_arguments("scm", teacher), "activation_checkpointing=selective"]
    assert gradient_norms(*argv, "compile=true") == pytest.approx(gradient_norms(*argv), rel=1e-3)


def test_rcm_logs_its_critic_once_the_warmup_is_over(teacher, finished):
    rows = logged(finished(*solver_arguments("rcm", teacher)))
    assert ["critic_loss" in row for row in rows[:4]] == [False, False, True, True]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("meanflow.instant=0.8 meanflow.to_data=0.5", "add up to more than 1"),
        ("meanflow.weighting=anyflow meanflow.instant=0", "needs meanflow.instant above 0"),
        ("teacher=null compare.against=teacher", "needs a teacher"),
        ("teacher=null meanflow.guidance=2 meanflow.cond_dropout=0", "never trains"),
        ("meanflow.steps=[500,1000]", "must descend"),
        ("lora.rank=2 lora.target_modules=[qkv]", "must include interval_proj"),
    ],
)
def test_settings_that_cannot_work_are_refused(overrides, message):
    with pytest.raises(UserError, match=message):
        solver_of("solver=meanflow", "dset=debug", *overrides.split())


def test_settings_without_effect_are_named():
    argv = ["solver=meanflow", "meanflow.mix=0.5", "meanflow.times=uniform", "meanflow.std=2"]
    assert unused_keys(compose(argv)).keys() == {"meanflow.mix", "meanflow.std"}


def test_a_model_with_dropout_is_refused(monkeypatch):
    build = DiT.__init__

    def with_dropout(self, config):
        build(self, config)
        self.drop = torch.nn.Dropout(0.1)

    monkeypatch.setattr(DiT, "__init__", with_dropout)
    with pytest.raises(UserError, match="solver=scm cannot train a model with dropout"):
        solver_of("solver=scm", "dset=debug")
