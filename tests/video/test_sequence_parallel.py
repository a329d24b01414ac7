"""`parallel.sequence`: ranks that share each sample get one process's loss and gradients."""

import re
import shutil

import pytest
import torch
from support import assert_close_losses, folder_of, history, last_checkpoint, state, train

from benchmarks.solvers import random_wan
from stillhouse.base.errors import UserError
from stillhouse.builders.layout import fitted
from stillhouse.builders.solvers import assemble
from stillhouse.config.compose import compose
from stillhouse.config.job_fields import read_job
from stillhouse.config.jobs import job_overrides
from stillhouse.engine.world import World
from stillhouse.planning.advice import describe
from stillhouse.planning.forecast import Forecast

# After one update without clipping, Adam's first moment is a fixed share of the gradient.
ONE_UPDATE = [
    *("dset=dummy", "recipe=none", "device=cpu", "dataset.batch_size=3", "logging.every=1"),
    *("optim.max_updates=1", "optim.max_norm=0", "dataset.generate.num_samples=1"),
    *("dataset.valid.num_samples=3", "dataset.evaluate.num_samples=3"),
]
DMD = ["teacher={}", "compare.teacher_steps=2", "dmd.steps=[1000,500]", "dmd.guidance=2"]
DMD += ["dmd.critic_optim.max_norm=0"]
WORK = {
    "dense": ["solver=flow", "continue_from={}", "sampler.steps=2"],
    "sparse": ["solver=flow", "continue_from={}", "sampler.steps=2", "vsa.sparsity=0.5"],
    "gan": ["solver=dmd", *DMD, "dmd.gan.weight=1"],
    "head": ["solver=dmd", *DMD, "dmd.gan.weight=1", "dmd.divergence=jeffreys"],
    "masked": ["solver=ode_init", "teacher={}", "causal.chunk_size=2", "ode_init.teacher_steps=4"],
    "cached": ["solver=self_forcing", *DMD, "student=null", "causal.chunk_size=1"],
}
WORK["head"] += ["dmd.decoupled=true", "dmd.gan.head.optim.max_norm=0"]
WORK["tangents"] = ["solver=meanflow", *DMD[:2], "meanflow.instant=0", "meanflow.power=0"]
WORK["lora"] = ["solver=consistency", *DMD[:2], "consistency.guidance=2", "lora.rank=2"]
WORK["masked"] += ["ode_init.trajectories=3"]
WORK["cached"] += ["causal.local_attn_size=3", "causal.sink_size=1"]
SHARDED = ["fsdp.use=true", "activation_checkpointing=true"]
LAYOUTS = {
    "alone": (2, ["parallel.sequence=2"]),
    "sharded": (2, ["parallel.sequence=2", *SHARDED]),
    "two groups": (4, ["parallel.sequence=2", *SHARDED, "optim.accumulate=1"]),
    "four": (4, ["parallel.sequence=4", "activation_checkpointing=selective"]),
    "compiled": (2, ["parallel.sequence=2", *SHARDED, "compile=true"]),
}


@pytest.fixture(scope="module")
def model(shared):
    """A Wan with four heads, and 5 frames of 3 x 5 tokens: no count that two ranks divide."""

    def write(folder):
        card = random_wan(head_width=12, depth=4, ffn=16, size=(5, 6, 10), text=(4, 8))
        shutil.copytree(card.parent, folder)

    return shared("wan of odd length", write)


def arguments(work, model):
    return [*ONE_UPDATE, *(each.format(model) for each in WORK[work])]


def gradients(run):
    return {k: v for k, v in state(last_checkpoint(run)).items() if k.endswith("/exp_avg")}


@pytest.mark.parametrize(
    ("work", "layout"),
    [(work, layout) for work in WORK for layout in LAYOUTS if layout != "compiled"]
    + [("dense", "compiled"), ("cached", "compiled")],
)
@pytest.mark.slow_except(work=["sparse"], layout=["alone"])
@pytest.mark.slow_except(work=["cached"], layout=["sharded"])
def test_the_loss_and_every_gradient_are_one_processs(work, layout, model, finished, train_on):
    argv, (count, settings) = arguments(work, model), LAYOUTS[layout]
    ours, alone = train_on(count, *argv, *settings), finished(*argv)
    assert ours.name == alone.name
    assert_close_losses(ours, alone)
    found, wanted = gradients(ours), gradients(alone)
    assert found.keys() == wanted.keys() and len(wanted) > 60
    largest = max(gradient.abs().max() for gradient in wanted.values())
    for name, gradient in wanted.items():
        margin = float(1e-3 * gradient.abs().max() + 1e-7 * largest)
        torch.testing.assert_close(found[name], gradient, rtol=0, atol=margin, msg=name)
    for got, expected in zip(history(ours), history(alone), strict=True):
        assert got["valid"] == pytest.approx(expected["valid"], rel=1e-2, abs=1e-3)


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["continue_from={}", "parallel.sequence=3"], r"model's 4 attention heads.*\[1, 2, 4\]"),
        (["parallel.sequence=2"], "Wan models alone, not to a dit model"),
    ],
)
def test_a_model_that_cannot_be_split_is_refused(argv, message, model):
    cfg = compose(["dset=dummy", *(each.format(model) for each in argv)]).cfg
    with pytest.raises(UserError, match=message):
        assemble(cfg, World(), "test")


def test_a_number_that_does_not_fit_the_run_is_refused(model):
    with pytest.raises(UserError, match="must divide the number of processes, which is 1"):
        train(*arguments("dense", model), "parallel.sequence=2")
    with pytest.raises(UserError, match="Wan models alone, not to solver=compression"):
        fitted(compose(["solver=compression", "parallel.sequence=2"]), 2)
    assert folder_of("parallel.sequence=2") == folder_of()


@pytest.mark.parametrize(
    ("overrides", "ranks", "sequence", "accumulate"),
    [
        ("recipe=flow_wan_14b_720p", 8, 8, 64),
        ("recipe=flow_wan_14b_720p", 64, 8, 8),
        ("recipe=flow_wan_14b_720p", 12, 4, 21),
        ("recipe=flow_wan parallel.sequence=2", 8, 2, 16),
        ("recipe=flow_wan parallel.sequence=2 optim.accumulate=4", 8, 2, 4),
        ("recipe=flow_wan parallel.sequence=4 dataset.batch_size=2", 8, 4, 1),
    ],
)
def test_a_recipe_keeps_its_micro_batches_on_any_ranks(overrides, ranks, sequence, accumulate):
    cfg = fitted(compose(overrides.split()), ranks).cfg
    assert (cfg.parallel.sequence, cfg.optim.accumulate) == (sequence, accumulate)


@pytest.mark.parametrize("own", [[], ["optim.accumulate=3"]])
def test_a_job_keeps_its_batch_and_its_micro_batches(own):
    def layout(*overrides):
        job = read_job({"num_gpus": 4, "train_batch_size": 2, "overrides": [*own, *overrides]})
        cfg = fitted(compose(job_overrides(job)), 4).cfg
        return cfg.dataset.batch_size, cfg.optim.accumulate * 4 // cfg.parallel.sequence

    size, micro_batches = layout()
    assert layout("parallel.sequence=2") == (size, micro_batches) and size == 2 * micro_batches


def test_a_plan_divides_the_activations_and_suggests_the_least_that_fits():
    argv = [f"continue_from={random_wan(size=(4, 64, 64))}", "dset=dummy", "dataset.batch_size=4"]
    argv += ["activation_checkpointing=true", "fsdp.use=true"]
    whole, half = (Forecast(compose([*argv, f"parallel.sequence={n}"]), 4) for n in (1, 2))
    assert half.memory.activations == pytest.approx(whole.memory.activations / 2, rel=0.15)
    assert half.flops == pytest.approx(whole.flops, rel=0.02)
    assert half.memory.optimizer == whole.memory.optimizer
    advice = "\n".join(describe(argv, 4, 1.2 * half.memory.peak / 1e9))
    assert re.search(
        r"before it:\n  parallel.sequence=2 optim.accumulate=2: .*\nThen it fits", advice
    )


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["flow", "dmd"])
def test_wan_14b_fits_eight_gpus_at_720p(solver):
    text = "\n".join(describe([f"recipe={solver}_wan_14b_720p"], 8, 80))
    assert "Each group of 8 takes 64 sample(s) of 16x21x90x160 values, 1 at a time" in text
    assert "It fits in" in text and "this plan assumes" not in text
