"""What a run does and leaves."""

import itertools
import os
import pty
import shutil
import subprocess
from contextlib import suppress
from dataclasses import replace

import pytest
import torch
from commands import DORA
from PIL import Image
from support import (
    SHORT,
    assert_close_losses,
    assert_identical,
    assert_same_run,
    card,
    folder_of,
    history,
    last_checkpoint,
    logged,
    solver_arguments,
    state,
    train,
    weights,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from stillhouse.base.evaluations import read_evaluations
from stillhouse.base.files import sha256
from stillhouse.base.layout import step_folder
from stillhouse.cards.references import resolve
from stillhouse.models.audio.quantizer import CodebookRule
from stillhouse.models.audio_family import audio_model
from stillhouse.models.weights import write_weights
from stillhouse.pipelines.latent_space import LatentSpace

SCORES = ("fd", "precision", "recall", "accuracy", "nearest")


def test_the_main_job_trains_its_teacher_once(start):
    output = start(*DORA, "run", "solver=dmd", "dset=debug", fresh=True).succeed()
    teacher, student = folder_of("dset=debug"), folder_of("solver=dmd", "dset=debug")
    header, *rows, _, samples, _ = output.strip().splitlines()[-7:]
    assert tuple(header.split()) == SCORES
    assert [row.split()[0] for row in rows] == ["teacher", "undistilled", "student"]
    assert rows[2].split()[1] == f"{card(student)['scores']['evaluate']['fd']:.3f}"
    assert Image.open(samples.removeprefix("Samples: ")).format == "PNG"
    assert "updates/s" in output and "\033" not in output and "Warning" not in output
    assert card(student)["parents"]["teacher"] == {
        "reference": f"//sig/{teacher.name}",
        "step": card(teacher)["step"],
        "sha256": sha256(teacher / card(teacher)["checkpoint"]),
        "license": None,
    }
    before = {path: path.stat().st_mtime_ns for path in teacher.rglob("*")}
    other = train("solver=dmd", "dset=debug", "seed=1", "optim.max_updates=2")
    assert card(other)["parents"] == card(student)["parents"]
    assert {path: path.stat().st_mtime_ns for path in teacher.rglob("*")} == before


@pytest.mark.slow
def test_a_small_teacher_and_its_student_learn():
    """The controls are chance, for the classes, and the undistilled teacher, for the student."""
    data = ["dset=debug", "model.width=64", "dataset.evaluate.num_samples=600", "optim.epochs=1"]
    teacher = train(*data, "optim.updates_per_epoch=900", "optim.lr=5e-3")
    student = train(
        *("solver=dmd", *data, f"teacher={teacher}", "optim.updates_per_epoch=700"),
        *("dmd.interval=2", "optim.lr=1e-3", "dmd.critic_optim.lr=2e-3"),
        "schedule.lr_scheduler=cosine",
    )
    scores = card(student)["scores"]["evaluate"]
    assert scores["teacher/accuracy"] > 0.9 and scores["accuracy"] > 0.9, scores
    assert scores["teacher/fd"] < 1.2 and scores["fd"] < scores["undistilled/fd"] / 3, scores
    assert scores["nearest"] > 1.5


GOLDEN = {
    "flow": [1.758292, 1.650327, 1.649021],
    "dmd": [0.740331, 0.752496, 0.932735],
    "consistency": [6.90700e-4, 8.68456e-4, 5.52506e-4],
    "ladd": [0.680246, 0.693219, 0.689029],
    "meanflow": [0.050483, 0.047752, 0.012971],
    "scm": [0.193283, 0.856790, 0.884567],
    "rcm": [0.897465, 1.215207, 1.768757],
    "ode_init": [8.85868e-4, 3.53179e-4, 2.16007e-4],
    "self_forcing": [1.553829, 1.541315, 1.621747],
    "compression": [21.370735, 20.149496, 20.377655],
    "diffusion": [1.297892, 1.540133, 4.025126],
    "musicgen": [3.069436, 2.709015, 2.806864],
    "tts": [2.708948, 2.527393, 2.459656],
    "audiogen": [3.030371, 2.829222, 2.750147],
}


@pytest.fixture(scope="module")
def untrained_codec(shared, codec):
    """A codec with seeded weights. A trained one's codes differ from one kind of CPU to another."""

    def write(folder):
        own = resolve(codec).card
        model = audio_model(own.model_family, own.model_config, seed=0)
        with torch.no_grad():
            wav = torch.sin(torch.arange(16_000.0).square() / 11_000)[None, None] / 4
            model.quantizer.start(model.encoder(wav), CodebookRule(kmeans_iters=0), seed=0)
            for book in model.quantizer.books:  # so that no two codes are the same
                book.embed += torch.arange(len(book.embed))[:, None] * book.embed.std() / 50
        write_weights(model.state_dict().items(), folder / "model.safetensors")
        replace(own, checkpoint=str(folder / "model.safetensors")).save(folder / "model_card.yaml")

    return shared("untrained codec", write)


@pytest.mark.parametrize("args", GOLDEN, indirect=True)
def test_losses_stay_as_they_were(args, finished, request):
    if args[0] in ("solver=musicgen", "solver=audiogen", "solver=tts"):
        args = [*args, f"compression_model_checkpoint={request.getfixturevalue('untrained_codec')}"]
    losses = [logged(finished(*args))[step - 1]["loss"] for step in (1, 10, 20)]
    assert losses == pytest.approx(GOLDEN[args[0].removeprefix("solver=")], rel=2e-3), losses


def test_samples_that_are_not_finite_score_nan_and_never_win(monkeypatch):
    pixels, calls = LatentSpace.decode, itertools.count()
    monkeypatch.setattr(
        LatentSpace, "decode", lambda *a: pixels(*a) * (1 if next(calls) else torch.nan)
    )
    run = train(*SHORT)
    assert history(run)[0]["valid"] == dict.fromkeys(SCORES) and card(run)["step"] == 20


def test_the_folder_holds_logs_and_the_best_card(image_args, finished):
    run = finished(*image_args)
    assert [row["step"] for row in logged(run)] == list(range(1, 21))
    first, last = history(run)
    assert first["train"]["loss"] == pytest.approx(sum(r["loss"] for r in logged(run)[:10]) / 10)
    assert set(SCORES) <= first["valid"].keys() and "evaluate" not in first
    best = min((first, last), key=lambda entry: entry["valid"]["fd"])
    assert card(run)["step"] == best["train"]["step"]
    assert card(run)["scores"] == {"valid": best["valid"], "evaluate": last["evaluate"]}
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    losses = [event.value for event in events.Scalars("update/loss")]
    assert losses == pytest.approx([row["loss"] for row in logged(run)])
    assert [event.step for event in events.Scalars("valid/fd")] == [10, 20]


def test_reported_scores_use_other_noise(image_args):
    run = train(*image_args, "dataset.evaluate.num_samples=128")  # the very images of `valid`
    assert card(run)["scores"]["evaluate"]["fd"] != card(run)["scores"]["valid"]["fd"]


def test_evaluation_does_not_disturb_training(image_args, finished):
    often = train(*image_args, "optim.updates_per_epoch=4", "optim.epochs=5")
    assert logged(often) == logged(finished(*image_args))


@pytest.mark.slow_except(args=["flow"])
def test_activation_checkpointing_changes_no_number(args, finished):
    assert_same_run(train(*args, "activation_checkpointing=true"), finished(*args))


@pytest.mark.slow_except(args=["flow"])
def test_autocast_changes_numbers_a_little(args, finished):
    run = train(*args, "autocast=true")
    assert logged(run) != logged(finished(*args))
    for ours, exact in zip(logged(run), logged(finished(*args)), strict=True):
        assert ours["loss"] == pytest.approx(exact["loss"], rel=0.05)


def test_continue_from_and_freeze(teacher):
    run = train(*SHORT[1:], f"continue_from={teacher}", "freeze=[blocks.0,'*.bias']", "seed=1")
    before, after = weights(teacher), weights(run)  # of the teacher's size, not the default's
    unchanged = {name for name in before if torch.equal(before[name], after[name])}
    assert unchanged == {n for n in before if n.startswith("blocks.0.") or n.endswith(".bias")}
    assert logged(run)[0]["step"] == 1 and logged(run)[0]["lr"] == 0


def test_each_role_starts_from_its_own_reference(teacher, finished):
    narrow, deep = (finished(*SHORT, size) for size in ("model.width=16", "model.depth=3"))
    run = train(
        *solver_arguments("dmd", teacher),
        *(f"student={narrow}", f"critic={deep}", "optim.lr=0", "dmd.critic_optim.lr=0"),
    )
    assert_identical(weights(run), weights(narrow))
    saved = state(last_checkpoint(run))
    assert_identical(
        {name: saved[f"critic/model/denoiser.{name}"] for name in weights(deep)}, weights(deep)
    )
    assert card(run)["parents"].keys() == {"teacher", "student", "critic"}


def test_execute_only_runs_one_stage_and_saves_only_scores(image_args, finished, capsys):
    run = shutil.copytree(finished(*image_args), folder_of(*image_args))
    shutil.rmtree(run / "samples")
    for stage in ("valid", "evaluate"):
        capsys.readouterr()
        train(*image_args, f"execute_only={stage}")
        assert f"{card(run)['scores'][stage]['fd']:.3f}" in capsys.readouterr().out
    train(*image_args, "execute_only=generate", "generate.prompts=[3,5]")
    assert {path.stem for path in (run / "samples").iterdir()} == {f"step_{card(run)['step']}"}
    assert_same_run(run, finished(*image_args))
    (row,) = read_evaluations(run)
    assert (row.step, row.scores) == (card(run)["step"], card(run)["scores"]["evaluate"])
    assert "execute_only" not in (run / ".argv.json").read_text()


def test_tensorboard_shows_each_step_once_after_a_resume(image_args, finished):
    run = shutil.copytree(finished(*image_args), folder_of(*image_args))
    shutil.rmtree(step_folder(run, 20))
    train(*image_args)
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("update/loss")] == list(range(1, 21))


@pytest.mark.slow
def test_wandb_works_offline(start):
    pytest.importorskip("wandb")
    start(
        *DORA, "run", *SHORT, "logging.log_wandb=true", "wandb.mode=offline", fresh=True
    ).succeed()
    (record,) = folder_of(*SHORT).glob("wandb/offline-run-*/*.wandb")
    assert b"update/loss" in record.read_bytes() and b"evaluate/fd" in record.read_bytes()


@pytest.mark.slow
def test_a_terminal_gets_a_bar_with_time_left():
    ours, theirs = pty.openpty()
    env, seen = os.environ | {"TERM": "xterm", "COLUMNS": "120"}, b""
    with subprocess.Popen([*DORA, "run", "dset=debug"], stderr=theirs, env=env) as process:
        os.close(theirs)
        with suppress(OSError):  # how a terminal says that it has closed
            while chunk := os.read(ours, 4096):
                seen += chunk
    os.close(ours)
    assert process.returncode == 0
    assert "━" in seen.decode() and " left" in seen.decode()
    assert "━" not in (folder_of("dset=debug") / "solver.log.0").read_text()


@pytest.mark.gpu
@pytest.mark.parametrize("extra", [[], ["compile=true", "optim.ema.device=cpu"]])
def test_a_gpu_matches_the_cpu(args, finished, extra):
    assert_close_losses(train(*args, "device=cuda", *extra), finished(*args), rtol=1e-2)
