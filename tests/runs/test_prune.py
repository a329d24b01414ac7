"""`stillhouse prune` frees the training state, and nothing that is still needed."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from support import SHORT, assert_identical, last_checkpoint, train

import stillhouse
from stillhouse.base import files
from stillhouse.base.errors import UserError
from stillhouse.base.layout import saved_steps
from stillhouse.cli import app
from stillhouse.launch.lock import RunLock
from stillhouse.launch.main import Main


@pytest.fixture
def run(outputs, teacher):
    return shutil.copytree(teacher, outputs / "xps" / teacher.name)


@pytest.fixture
def prune(capsys):
    def said(*argv):
        capsys.readouterr()
        app(["prune", *map(str, argv)], standalone_mode=False)
        return capsys.readouterr().out

    return said


def contents(run):
    paths = (path for path in run.rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path.relative_to(run)): files.sha256(path) for path in paths}


def arguments(run):
    return json.loads((run / ".argv.json").read_text())


def test_only_the_training_state_goes_and_only_with_yes(run, teacher, prune):
    (run / "notes.txt").write_text("mine")
    before = contents(run)
    state = sum(path.stat().st_size for path in run.glob("checkpoints/*/state/*"))
    assert f"would free {state / 1e6:.1f} MB" in prune(f"//sig/{run.name}")
    assert contents(run) == before

    assert f"Freed {state / 1e6:.1f} MB" in prune(run.name, run, "--yes")
    after = contents(run)
    assert after.keys() == {name for name in before if "/state/" not in name}
    assert {Path(name).name for name in after if after[name] != before[name]} == {"manifest.json"}
    for step in saved_steps(teacher):
        ours, theirs = (stillhouse.load(each, step=step).generate(["7"]) for each in (run, teacher))
        assert_identical(ours, theirs)
    assert prune(run, "--yes") == "Nothing to free.\n"


def test_a_pruned_run_is_still_finished_but_cannot_go_on(run, prune, capsys):
    prune(run, "--yes")
    card = (run / "model_card.yaml").read_text()
    assert train(*arguments(run)) == run and "fd" in capsys.readouterr().out
    assert (run / "model_card.yaml").read_text() == card and not list(run.glob("*/damaged*"))
    app(["evaluate", str(run), "--json"], standalone_mode=False)
    scores = json.loads(capsys.readouterr().out)["scores"]
    assert scores == pytest.approx(yaml.safe_load(card)["scores"]["evaluate"])
    with pytest.raises(UserError, match="`stillhouse prune` deleted it"):
        train(*arguments(run), f"resume_from={run}", "optim.epochs=3")
    (run / "history.json").unlink()
    with pytest.raises(UserError, match="`stillhouse prune` deleted its training state"):
        train(*arguments(run))


def test_a_live_or_unfinished_run_is_left_whole(run, prune):
    before, lock = contents(run), RunLock(run)
    lock.try_acquire()
    assert "in use by process" in prune(run, "--yes")
    (run / ".done").unlink()
    assert "is running" in prune(run, "--yes")
    lock.release()
    assert "is unfinished" in prune(run, "--yes")
    (run / ".done").touch()
    assert contents(run) == before


@pytest.mark.parametrize("name", ["//sig/{}", "'../outputs/xps/{}/checkpoints/step_80'"])
def test_what_a_queued_run_will_extend_is_left_whole(name, run, prune):
    before, main = contents(run), Main()
    queued = main.init_xp(main.get_xp([*SHORT, f"resume_from={name.format(run.name)}"]))
    said = prune(run, "--yes")
    assert f"the unfinished run {queued.sig} depends on it" in said
    assert f"delete {queued.folder}" in said
    assert contents(run) == before


def test_a_teacher_is_pruned_only_once_its_student_has_finished(run, student, prune):
    child = shutil.copytree(student, run.with_name(student.name))
    (child / ".done").unlink()
    assert "depends on it" in prune(run, "--yes")
    (child / ".done").touch()
    assert "Freed" in prune(run, "--yes")


def test_a_run_that_only_scored_a_model_lists_its_scores_and_holds_nothing_back(run, prune, capsys):
    scoring = train(*SHORT, f"continue_from={run}", "execute_only=evaluate")
    capsys.readouterr()
    app(["runs", "state=evaluated", "--json"], standalone_mode=False)
    (row,) = json.loads(capsys.readouterr().out)
    assert row["scores"] == json.loads((scoring / "scores.jsonl").read_text())["scores"]
    (scoring / "metrics.jsonl").touch()  # it has since begun to train
    assert "depends on it" in prune(run)
    (scoring / "metrics.jsonl").unlink()
    assert "Freed" in prune(run, "--yes")


def test_state_stays_where_it_is_the_only_sound_copy_of_the_weights(run, prune):
    (last_checkpoint(run) / "model.safetensors").write_bytes(b"cut")
    (run / "checkpoints/.step_90.partial/state").mkdir(parents=True)
    promised, done = prune(run).splitlines(), prune(run, "--yes")
    assert "weights beside it are damaged" in done
    kept = [p.replace("would delete", "deleted").replace("would leave", "left") for p in promised]
    assert kept[:-1] == done.splitlines()[:-1]
    assert [path.parent for path in run.glob("checkpoints/*/state")] == [last_checkpoint(run)]


def test_a_killed_prune_harms_nothing_and_goes_on(run, prune, monkeypatch):
    def killed(folder):
        next(folder.iterdir()).unlink()
        raise OSError

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(shutil, "rmtree", killed)
        prune(run, "--yes")
    assert train(*arguments(run)) == run and not list(run.glob("*/damaged*"))
    prune(run, "--yes")
    assert not list(run.glob("checkpoints/*/state"))


def test_a_wrong_name_stops_it_before_anything_goes(run, prune, tmp_path):
    before = contents(run)
    for name, says in (
        (f"//sig/{run.name[:-1]}", f"Did you mean //sig/{run.name}"),
        (last_checkpoint(run), "Name the whole run"),
        (tmp_path, "not a run's folder"),
        ("", "not a run's folder"),
    ):
        with pytest.raises(UserError, match=says):
            prune(run, name, "--yes")
    assert contents(run) == before
