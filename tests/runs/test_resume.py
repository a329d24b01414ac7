"""Whatever stops a run, it goes on to the result that it would have had. For every solver."""

import errno
import json
import os
import pickle
import shutil
import signal
import threading
from pathlib import Path

import pytest
import torch
from support import (
    assert_identical,
    assert_same_run,
    card,
    folder_of,
    history,
    last_checkpoint,
    logged,
    state,
    train,
    video_teacher_arguments,
    weights,
)

import stillhouse
from stillhouse.base import files
from stillhouse.base.errors import UserError
from stillhouse.base.layout import saved_steps, step_folder
from stillhouse.engine import checkpoints
from stillhouse.engine.experiment import Experiment
from stillhouse.engine.stream import Stream
from stillhouse.modalities.image import ImageEvaluator


def before_call(monkeypatch, owner, name, number, action):
    """Run `action` just before the given call of a function, counting from 1."""
    original, calls = getattr(owner, name), []

    def wrapper(*args, **kwargs):
        calls.append(None)
        if len(calls) == number:
            action()
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, wrapper)


def raising(error):
    def action():
        raise error

    return action


def stopped_at(step, argv, monkeypatch, number=signal.SIGTERM):
    before_call(monkeypatch, Stream, "__next__", step, lambda: signal.raise_signal(number))
    with pytest.raises(SystemExit) as stop:
        train(*argv)
    assert stop.value.code == 128 + number
    return folder_of(*argv)


@pytest.mark.parametrize(
    ("number", "step"), [(signal.SIGINT, 2), (signal.SIGTERM, 10), (signal.SIGUSR2, 17)]
)
@pytest.mark.slow_except(step=[17])
@pytest.mark.slow_except(args=["flow"])
def test_a_signal_saves_at_the_next_update(args, finished, monkeypatch, number, step):
    reference = finished(*args)
    assert saved_steps(stopped_at(step, args, monkeypatch, number))[-1] == step
    assert_same_run(train(*args), reference)


@pytest.mark.slow_except(image_args=["flow"])
def test_a_signal_ends_validation_at_once(image_args, finished, monkeypatch):
    reference = finished(*image_args)
    before_call(
        monkeypatch, ImageEvaluator, "scores", 1, lambda: signal.raise_signal(signal.SIGTERM)
    )
    with pytest.raises(SystemExit):
        train(*image_args)
    assert saved_steps(folder_of(*image_args)) == [10]
    assert history(folder_of(*image_args)) == []
    assert_same_run(train(*image_args), reference)


@pytest.mark.slow_except(image_args=["flow"])
def test_a_job_saves_ahead_of_its_time_limit(image_args, finished, monkeypatch):
    reference, now = finished(*image_args), [0.0]
    monkeypatch.setattr("stillhouse.engine.interrupts.monotonic", lambda: now[0])
    monkeypatch.setattr("stillhouse.launch.cluster.time_left_s", lambda: 1000.0)
    take = Stream.__next__

    def slow(self):
        now[0] += 120
        return take(self)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Stream, "__next__", slow)
        train(*image_args)
    assert saved_steps(folder_of(*image_args)) == [
        7
    ]  # 840 s gone, and two more updates would not fit
    assert_same_run(train(*image_args), reference)


@pytest.mark.parametrize(
    "extra",
    [
        ["logging.every=4"],
        ["optim.optimizer=dadam", "optim.lr=1"],
        ["optim.optimizer=muon"],
    ],
    ids=["sparse log", "dadam", "muon"],
)
@pytest.mark.slow_except(image_args=["flow"])
def test_resume_is_exact_under_other_settings(image_args, monkeypatch, tmp_path, extra):
    assert_resumes_exactly(image_args, extra, monkeypatch, tmp_path)


@pytest.mark.slow_except(args=["flow"])
def test_resume_is_exact_in_bfloat16_with_accumulation(args, monkeypatch, tmp_path):
    extra = ["autocast=true", "activation_checkpointing=true", "optim.accumulate=2"]
    assert_resumes_exactly(args, extra, monkeypatch, tmp_path)


def assert_resumes_exactly(args, extra, monkeypatch, tmp_path):
    stopped_at(13, args + extra, monkeypatch)
    resumed = train(*args, *extra)
    monkeypatch.setenv("STILLHOUSE_DIR", str(tmp_path / "undisturbed"))
    assert_same_run(resumed, train(*args, *extra))


@pytest.mark.parametrize(
    ("method", "call", "kept"), [("scores", 1, 10), ("preview", 1, 10), ("scores", 3, 20)]
)
@pytest.mark.slow_except(image_args=["flow"])
def test_a_failing_stage_loses_no_training(image_args, finished, monkeypatch, method, call, kept):
    reference = finished(*image_args)
    before_call(monkeypatch, ImageEvaluator, method, call, raising(RuntimeError("broken stage")))
    with pytest.raises(RuntimeError, match="broken stage"):
        train(*image_args)
    assert saved_steps(folder_of(*image_args))[-1] == kept
    assert stillhouse.load(folder_of(*image_args)).generate(["1"]).isfinite().all()
    assert_same_run(train(*image_args), reference)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("state/__0_0.distcp", flip_a_bit),
        ("state/.metadata", Path.unlink),
        ("model.safetensors", lambda path: os.truncate(path, 100)),
        ("manifest.json", lambda path: path.write_text("[")),
        ("model_card.yaml", lambda path: path.write_text("")),
    ],
)
@pytest.mark.slow_except(image_args=["flow"])
def test_a_damaged_checkpoint_falls_back(image_args, finished, outputs, caplog, name, harm):
    reference = finished(*image_args)
    run = shutil.copytree(reference, folder_of(*image_args))
    harm(step_folder(run, 20) / name)
    assert_same_run(train(*image_args), reference)
    assert "step_20 is damaged" in caplog.text and "falling back to step 10" in caplog.text
    assert (run / "checkpoints" / "damaged_step_20").is_dir()


def test_with_no_sound_checkpoint_nothing_is_overwritten(image_args, finished):
    run = shutil.copytree(finished(*image_args), folder_of(*image_args))
    for step in saved_steps(run):
        flip_a_bit(step_folder(run, step) / "model.safetensors")
    with pytest.raises(UserError, match=r"(?s)Every checkpoint.*--clear"):
        train(*image_args)
    assert saved_steps(run) == [10, 20] and len(logged(run)) == 20


def test_a_lost_history_is_rebuilt(image_args, finished):
    run = shutil.copytree(finished(*image_args), folder_of(*image_args))
    (run / "history.json").write_text("")
    assert_same_run(train(*image_args), finished(*image_args))


def test_a_checkpoint_cannot_run_code(image_args, finished, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    checkpoint = last_checkpoint(shutil.copytree(finished(*image_args), folder_of(*image_args)))
    (checkpoint / "state/.metadata").write_bytes(pickle.dumps(Trap()))
    manifest = json.loads((checkpoint / "manifest.json").read_text())
    manifest["sha256"]["state/.metadata"] = files.sha256(checkpoint / "state/.metadata")
    files.write_json(checkpoint / "manifest.json", manifest)
    with pytest.raises(UserError, match="Refusing to load"):
        train(*image_args)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow_except(image_args=["flow"])
def test_a_full_disk_keeps_the_last_checkpoint(image_args, finished, monkeypatch):
    reference, full = finished(*image_args), OSError(errno.ENOSPC, "No space left on device")
    before_call(monkeypatch, checkpoints, "save_file", 2, raising(full))
    with pytest.raises(UserError, match=r"(?s)No space left.*step_10, is intact"):
        train(*image_args, "checkpoint.keep_last=1")
    assert [path.name for path in (folder_of(*image_args) / "checkpoints").iterdir()] == ["step_10"]
    assert_same_run(train(*image_args), reference)


@pytest.mark.slow_except(image_args=["flow"])
def test_training_goes_on_during_a_save_and_does_not_leak_into_it(
    image_args, finished, monkeypatch
):
    reference, moved_on = finished(*image_args), threading.Event()
    before_call(monkeypatch, Stream, "__next__", 7, moved_on.set)

    def hold_the_save():
        assert moved_on.wait(120)

    before_call(monkeypatch, checkpoints, "save_tensors", 1, hold_the_save)
    run = train(*image_args, "checkpoint.every=4", "checkpoint.keep_last=null")
    assert saved_steps(run) == [4, 8, 10, 12, 16, 20]
    for step in saved_steps(run)[1:]:
        shutil.rmtree(step_folder(run, step))
    assert_same_run(train(*image_args), reference)


@pytest.fixture
def second_epoch_is_best(monkeypatch):
    evaluate = Experiment._evaluate

    def rigged(self, name):
        scores = evaluate(self, name)
        return scores | {"fd": abs(self.step - 20.0)} if name == "valid" else scores

    monkeypatch.setattr(Experiment, "_evaluate", rigged)


@pytest.mark.slow_except(image_args=["flow"])
def test_pruning_spares_the_best_and_the_card_names_it(image_args, second_epoch_is_best, capsys):
    image_args = [*image_args, "optim.epochs=4", "checkpoint.keep_last=1", "checkpoint.every=3"]
    run = train(*image_args)
    assert saved_steps(run) == [20, 40]
    assert card(run)["checkpoint"] == "checkpoints/step_20/model.safetensors"
    reported = f"{card(run)['scores']['evaluate']['fd']:.3f}"
    capsys.readouterr()
    train(*image_args, f"continue_from={step_folder(run, 20)}", "execute_only=evaluate")
    assert reported in capsys.readouterr().out

    flip_a_bit(step_folder(run, 20) / "model.safetensors")
    assert card(train(*image_args))["step"] == 40
    assert f"{card(run)['scores']['evaluate']['fd']:.3f}" != reported


def poison(monkeypatch, steps):
    take = Stream.__next__

    def poisoned(self):
        batches = take(self)
        if self.position // self.batch_size in steps:
            batches[0].x[0] = torch.nan
        return batches

    monkeypatch.setattr(Stream, "__next__", poisoned)


def test_a_non_finite_gradient_is_skipped(image_args, monkeypatch, caplog):
    poison(monkeypatch, {5})
    run = train(*image_args)
    assert [row["step"] for row in logged(run) if None in row.values()] == [5]
    assert all(tensor.isfinite().all() for tensor in state(last_checkpoint(run)).values())
    assert "non-finite gradient" in caplog.text


@pytest.mark.slow_except(image_args=["flow"])
def test_a_streak_of_them_stops_the_run(image_args, finished, monkeypatch):
    reference = finished(*image_args)
    with monkeypatch.context() as patch, pytest.raises(UserError, match="step_10 is intact"):
        poison(patch, range(11, 99))
        train(*image_args, "logging.every=1")
    assert_same_run(train(*image_args), reference)


@pytest.mark.slow_except(args=["dmd"])
def test_resume_from_extends_a_finished_run(args, finished, tmp_path):
    args = [*args, "schedule.lr_scheduler=null"]  # a decay would depend on the length
    source = shutil.copytree(finished(*args), tmp_path / "first part")
    before = weights(source)
    longer = [*args, "optim.epochs=3", f"resume_from={source}"]
    extended = train(*longer)
    assert_same_run(extended, finished(*args, "optim.epochs=3"))
    assert_identical(weights(source), before)
    shutil.rmtree(source)
    assert train(*longer) == extended


def test_resume_from_takes_the_overrides_that_built_the_model(video_teacher, text_encoder):
    longer = [*video_teacher_arguments(text_encoder), f"resume_from={video_teacher}"]
    longer += ["optim.max_updates=21", "optim.epochs=3", "score.features=null"]
    with pytest.raises(UserError, match=r"model\.text_encoder=other would be ignored"):
        train(*longer, "model.text_encoder=other")
    assert saved_steps(train(*longer))[-1] == 21


def test_resume_from_needs_something_left_to_do(image_args, finished):
    with pytest.raises(UserError, match=r"Raise optim\.epochs"):
        train(*image_args, f"resume_from={finished(*image_args)}")


@pytest.mark.slow_except(image_args=["flow"])
def test_an_extended_run_falls_back_too(image_args, finished):
    longer = [*image_args, "optim.epochs=3", f"resume_from={finished(*image_args)}"]
    run = train(*longer)
    expected = logged(run)
    os.truncate(step_folder(run, 30) / "model.safetensors", 100)
    assert logged(train(*longer)) == expected and saved_steps(run)[-1] == 30


def test_a_streak_between_logged_updates_stops_the_run_too(monkeypatch):
    poison(monkeypatch, range(3, 13))
    with pytest.raises(UserError, match="in a row"):
        train("dset=debug", "logging.every=20")


@pytest.mark.slow_except(image_args=["flow"])
def test_a_run_resumes_without_the_model_it_began_from(image_args, teacher, monkeypatch, tmp_path):
    image_args = [*image_args, f"continue_from={shutil.copytree(teacher, tmp_path / 'start')}"]
    expected = train(*image_args).rename(tmp_path / "undisturbed")
    stopped_at(13, image_args, monkeypatch)
    shutil.rmtree(tmp_path / "start")
    assert_same_run(train(*image_args), expected)
    assert card(folder_of(*image_args))["parents"] == card(expected)["parents"]
