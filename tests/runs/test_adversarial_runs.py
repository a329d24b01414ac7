"""DMD2 with the head on its teacher, f-distill and decoupled guidance, in whole runs.

LADD, as a solver of its own, is in every test that takes `args`.
"""

import shutil

import pytest
from support import (
    assert_close_losses,
    assert_same_run,
    folder_of,
    last_checkpoint,
    logged,
    solver_arguments,
    state,
    train,
)

from stillhouse.base.errors import UserError
from stillhouse.base.layout import step_folder
from stillhouse.config.compose import compose
from stillhouse.config.unused_keys import unused_keys

LATER = ["dmd.divergence=jensen_shannon", "dmd.decoupled=true", "dmd.gan.head.r1_weight=0.1"]


@pytest.fixture
def argv(teacher):
    return [*solver_arguments("dmd", teacher), *LATER]


def assert_close_metrics(a, b):
    assert_close_losses(a, b)
    for ours, theirs in zip(logged(a), logged(b), strict=True):
        for key in (key for key in ours if key.endswith(("gradient", "grad_norm"))):
            assert ours[key] == pytest.approx(theirs[key], rel=2e-3), key


def test_a_run_logs_its_head_and_resumes_exactly(argv, finished):
    whole = finished(*argv)
    first = logged(whole)[0]
    assert first["student_dmd_gradient"] > 0 and first["student_gan_gradient"] > 0
    assert all(0 <= first[f"head_accuracy_{third}_noise"] <= 1 for third in ("low", "mid", "high"))
    saved = state(last_checkpoint(whole))
    assert not any(name.startswith("critic/model/head") for name in saved)
    counts = saved["head/extra/divergence"][2]
    assert float(counts.sum()) == pytest.approx(32 * sum(0.9**n for n in range(7)))

    shutil.copytree(whole, folder_of(*argv))
    shutil.rmtree(step_folder(folder_of(*argv), 20))
    assert_same_run(train(*argv), whole)


@pytest.mark.slow
def test_two_sharded_ranks_match_one_process(argv, finished, train_on):
    layout = ["fsdp.use=true", "optim.accumulate=3", "activation_checkpointing=true"]
    assert_close_metrics(train_on(2, *argv, *layout), finished(*argv))


@pytest.mark.slow
@pytest.mark.parametrize("recompute", ["false", "true"])
def test_the_gradient_passes_through_an_offloaded_teacher(argv, finished, recompute):
    run = train(*argv, "offload.frozen=true", f"activation_checkpointing={recompute}")
    assert_same_run(run, finished(*argv))


@pytest.mark.slow
def test_self_forcing_takes_them_too(video_teacher, train_on, finished):
    argv = [*solver_arguments("self_forcing", video_teacher), *LATER, "dmd.gan.weight=0.1"]
    with pytest.raises(UserError, match="same_step_across_blocks=true"):
        compose(argv)
    argv += ["self_forcing.same_step_across_blocks=true", "optim.max_updates=4"]
    assert logged(finished(*argv))[0]["student_gan_gradient"] > 0
    assert_close_metrics(train_on(2, *argv, "fsdp.use=true"), finished(*argv))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("solver=dmd dmd.divergence=jeffreys dmd.gan.features=critic", "dmd.gan.features=teacher"),
        ("solver=dmd dmd.divergence=js", "jensen_shannon"),
        ("solver=ladd ladd.head.sigma_min=0.9 ladd.head.sigma_max=0.2", "must not exceed"),
    ],
)
def test_mistakes_are_named(overrides, message):
    with pytest.raises(UserError, match=message):
        compose(overrides.split())


@pytest.mark.parametrize(
    ("overrides", "unused"),
    [
        ("dmd.gan.features=teacher", ["dmd.gan.features"]),
        ("dmd.gan.weight=1 dmd.gan.head.shift=2", ["dmd.gan.head.shift"]),
        ("dmd.divergence=jeffreys dmd.gan.head.shift=2", []),
        ("recipe=dmd_digits_gan dmd.gan.critic_weight=1", ["dmd.gan.critic_weight"]),
    ],
)
def test_a_key_of_the_other_head_gets_a_warning(overrides, unused):
    assert list(unused_keys(compose(["solver=dmd", *overrides.split()]))) == unused


def test_decoupling_warns_without_guidance(teacher, caplog):
    argv = ["dset=debug", f"teacher={teacher}", "optim.max_updates=1", "dmd.decoupled=true"]
    train("solver=dmd", *argv)
    assert "dmd.decoupled has no effect without guidance" in caplog.text
