"""A run never goes on with other settings, weights or code unnoticed, nor with two writers."""

import json
import os
import shutil
import signal

import pytest
from commands import DORA
from safetensors.torch import load_file, save_file
from support import REPO, assert_same_run, card, folder_of, logged, solver_arguments, train

from stillhouse.base.errors import UserError
from stillhouse.base.layout import step_folder
from stillhouse.config.compose import compose
from stillhouse.launch import record
from stillhouse.launch.reconcile import check_finished


def unfinished(run, argv):
    copy = shutil.copytree(run, folder_of(*argv))
    shutil.rmtree(step_folder(copy, 20))
    (copy / ".done").unlink()
    return copy


@pytest.mark.slow_except(image_args=["flow"])
def test_an_edited_default_is_named_and_refused(image_args, home):
    recipe, image_args = home / "config/dset/mine.yaml", [*image_args, "dset=mine"]
    text = "# @package _global_\ndefaults: [debug, _self_]\noptim: {lr: %s}\nnum_threads: %s\n"
    recipe.write_text(text % (0.001, "null"))
    run = train(*image_args)
    shutil.rmtree(step_folder(run, 20))
    recipe.write_text(text % (0.002, 1))
    with pytest.raises(
        UserError, match=r"(?s)optim\.lr: was 0\.001, now 0\.002.*allow_changes"
    ) as e:
        train(*image_args)
    assert "num_threads" not in str(e.value)
    before = logged(run)
    assert train(*image_args, "allow_changes=true") == run
    assert logged(run)[15]["loss"] != before[15]["loss"] and logged(run)[:10] == before[:10]
    train(*image_args)  # the change is now part of the run


def test_a_key_from_a_later_release_is_no_change(image_args, finished):
    run = unfinished(finished(*image_args), image_args)
    stored = json.loads((run / "run.json").read_text())
    del stored["config"]["optim.ema.unbias"]
    (run / "run.json").write_text(json.dumps(stored))
    assert_same_run(train(*image_args), finished(*image_args))


def test_a_parent_with_other_weights_is_refused(teacher, tmp_path):
    parent = shutil.copytree(teacher, tmp_path / "teacher")
    args, path = solver_arguments("dmd", parent), parent / card(parent)["checkpoint"]
    run = train(*args)
    save_file({name: tensor * 1.01 for name, tensor in load_file(path).items()}, path)
    for again in ([], [f"resume_from={run}", "optim.epochs=3"]):
        with pytest.raises(UserError, match="the weights of teacher="):
            train(*args, *again)


def test_resuming_or_skipping_after_an_edit_says_so(image_args, finished, monkeypatch, caplog):
    run = unfinished(finished(*image_args), image_args)
    monkeypatch.setattr(record, "code_fingerprint", lambda: "edited")
    for _ in ("resuming", "skipping"):
        caplog.clear()
        train(*image_args)
        assert "source code has changed" in caplog.text
        assert f"dora run --clear -f {run.name}" in caplog.text


@pytest.mark.slow
def test_reusing_a_parent_after_a_real_edit_says_so_and_the_remedy_works(start, tmp_path):
    parent, checkout = train("dset=debug"), tmp_path / "checkout"
    shutil.copytree(REPO / "stillhouse", checkout / "stillhouse")
    with (checkout / "stillhouse/solvers/flow.py").open("a") as source:
        source.write("# edited\n")
    child = [*DORA, "run", "solver=dmd", "dset=debug", "optim.max_updates=2"]
    assert f"dora run --clear -f {parent.name}" in start(*child, cwd=checkout, fresh=True).succeed()
    start(*DORA, "run", "--clear", "-f", parent.name, cwd=checkout, fresh=True).succeed()
    assert "source code has changed" not in start(*child, cwd=checkout, fresh=True).succeed()


def test_a_second_writer_is_refused_until_the_first_dies(start):
    args = ["dset=debug", "optim.max_updates=100000"]
    run, first = folder_of(*args), start(*DORA, "run", *args)
    first.until(lambda: logged(run))
    first.signal_all(signal.SIGSTOP)
    with pytest.raises(UserError, match=f"locked by process {first.pid}"):
        train(*args)
    clearing = start(*DORA, "run", "--clear", *args)
    assert clearing.wait() == 1 and "already being run" in clearing.output and logged(run)
    first.kill()
    steps = len(logged(run))
    second = start(*DORA, "run", *args)
    second.until(lambda: len(logged(run)) > steps)


def test_several_tasks_of_one_srun_are_refused(monkeypatch):
    monkeypatch.setitem(os.environ, "SLURM_STEP_NUM_TASKS", "2")
    with pytest.raises(UserError, match="srun started several tasks"):
        train("dset=debug")


def test_a_parent_is_read_at_its_pinned_step_and_checked_when_skipping(teacher, tmp_path):
    parent = shutil.copytree(teacher, tmp_path / "teacher")
    args, pinned = solver_arguments("dmd", parent), card(parent)["checkpoint"]
    run = train(*args)
    shutil.copytree(step_folder(parent, 40), step_folder(parent, 120))
    edited = (
        (parent / "model_card.yaml").read_text().replace("_80", "_120").replace(": 80", ": 120")
    )
    (parent / "model_card.yaml").write_text(edited)
    assert card(parent)["step"] == 120 and train(*args) == run

    shutil.copy(step_folder(parent, 40) / "model.safetensors", parent / pinned)
    with pytest.raises(UserError, match="the weights of teacher="):
        check_finished(compose(args), run)
    train(*args, "allow_changes=true")
    check_finished(compose(args), run)


def test_a_finished_runs_card_keeps_its_users_edits(image_args, finished):
    run = shutil.copytree(finished(*image_args), folder_of(*image_args))
    with (run / "model_card.yaml").open("a") as file:
        file.write("license: MIT\n")
    assert card(train(*image_args))["license"] == "MIT"


def test_extending_with_another_sampler_is_refused(teacher, student):
    longer = [*solver_arguments("dmd", teacher), "optim.epochs=3", f"resume_from={student}"]
    with pytest.raises(UserError, match="the sampler: was"):
        train(*longer, "dmd.steps=[1000]")
