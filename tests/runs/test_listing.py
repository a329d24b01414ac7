"""`stillhouse runs` lists, filters and sorts."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml
from support import card, folder_of

from stillhouse.base.errors import UserError
from stillhouse.base.evaluations import Evaluation
from stillhouse.cli import app
from stillhouse.launch.local import run_locally
from stillhouse.launch.lock import RunLock
from stillhouse.launch.main import Main


@pytest.fixture
def xps(outputs, teacher, student):
    for run in (teacher, student):
        shutil.copytree(run, outputs / "xps" / run.name)
    return outputs / "xps"


@pytest.fixture
def listed(capsys):
    def rows(*argv):
        capsys.readouterr()
        app(["runs", *argv, "--json"], standalone_mode=False)
        out, rows.warnings = capsys.readouterr()
        return {row["signature"]: row for row in json.loads(out, parse_constant=pytest.fail)}

    return rows


def with_scores(source, copy, **scores):
    data = card(shutil.copytree(source, copy))
    data["scores"]["evaluate"] = scores
    (copy / "model_card.yaml").write_text(yaml.safe_dump(data))  # in another order than ours


def test_a_row_has_the_cards_own_scores_and_the_folders_size(xps, student, listed):
    row = listed()[student.name]
    scores = card(student)["scores"]["evaluate"]
    assert (row["solver"], row["state"], row["step"]) == ("dmd", "finished", card(student)["step"])
    assert row["scores"] == {name: value for name, value in scores.items() if "/" not in name}
    assert row["overrides"]["dmd.interval"] == 3
    assert row["bytes"] == sum(p.stat().st_size for p in student.rglob("*") if p.is_file())


def test_each_state_is_told(xps, teacher, listed):
    for name in ("live", "stopped", "broken"):
        (shutil.copytree(teacher, xps / name) / ".done").unlink()
    (xps / "broken/run.json").write_text("{")
    queued = Main().init_xp(Main().get_xp(["solver=dmd", "seed=5"])).sig
    (xps / "notes.txt").touch()
    (lock := RunLock(xps / "live")).try_acquire()
    rows = listed()
    lock.release()
    states = [rows[name]["state"] for name in ("live", "stopped", "broken", queued)]
    assert states == ["running", "unfinished", "unreadable", "not begun"] and len(rows) == 6
    assert rows[queued]["solver"] == "dmd" and "broken" in listed.warnings
    assert set(listed("state=unfinished")) == {"live", "stopped"}
    assert set(listed("seed=5")) == {queued}


def test_filters_compare_values(xps, teacher, student, listed):
    for filters, runs in (
        (["solver=dmd"], [student]),
        (["solver=dmd", "solver=flow"], [student, teacher]),
        (["solver=dmd,flow", "state=finished,running", "seed=1,0"], [student, teacher]),
        (["optim.lr=5e-3", "seed=0"], [teacher]),  # a default is matched too
        (["dmd.steps=[1000, 700, 400]", "dset=debug"], [student]),
        (["solver=flow", "dmd.interval=3"], []),
    ):
        assert set(listed(*filters)) == {run.name for run in runs}
    for argv, says in (
        (["slover=dmd"], "Did you mean 'solver'"),
        (["dmd"], "not a filter"),
        (["state=done"], "Unknown state"),
        (["--sort", "recal"], "Did you mean 'recall'"),
        (["--grid", "quik"], "Did you mean 'quick'"),
    ):
        with pytest.raises(UserError, match=says):
            listed(*argv)


def test_sorting_puts_the_best_first_and_the_unscored_last(outputs, teacher, listed):
    with_scores(teacher, outputs / "xps/a", fd=2.0, recall=0.9)
    with_scores(teacher, outputs / "xps/b", fd=float("nan"))
    with_scores(teacher, outputs / "xps/c", fd=1e-9, recall=0.1)
    (outputs / "xps/b/large").write_bytes(bytes(9999))
    assert list(listed("--sort", "fd")) == ["c", "a", "b"]
    assert list(listed("--sort", "recall")) == ["a", "c", "b"]
    assert next(iter(listed("--sort", "bytes"))) == "b"


def test_a_later_evaluation_adds_only_the_scores_that_a_run_lacks(outputs, teacher, listed):
    with_scores(teacher, run := outputs / "xps/a", fd=2.0)
    best = card(run)["step"]
    for step, scores in ((best, {"kid": 1.0}), (best, {"fd": 9.0, "kid": 3.0}), (1, {"kid": 5.0})):
        Evaluation(step=step, overrides=(), time="2026-01-01", scores=scores).append_to(run)
    row = listed()["a"]
    assert row["scores"] == {"fd": 2.0, "kid": 3.0} and len(row["evaluations"]) == 3
    assert row["evaluations"][0] == json.loads((run / "scores.jsonl").read_text().split("\n")[0])


def test_a_grids_runs_are_found_with_its_links_and_without(xps, teacher, home, listed):
    argv = json.loads((teacher / ".argv.json").read_text())
    assert folder_of(*argv) == xps / teacher.name
    (home / "grids/mine.py").write_text(
        f"from stillhouse.grids import Grid\n@Grid\ndef explorer(launcher):\n    launcher({argv})\n"
    )
    assert list(listed("--grid", "mine")) == [teacher.name]
    assert run_locally("mine", 1) == 0
    (home / "grids/mine.py").unlink()
    assert list(listed("--grid", "mine")) == [teacher.name]


def test_the_table_shows_what_differs_and_imports_no_torch(xps, teacher, student):
    code = "import sys; from stillhouse.cli import app; app(['runs'], standalone_mode=False)"
    code += "; assert 'torch' not in sys.modules"
    table = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    (line,) = (line for line in table.stdout.splitlines() if line.startswith(student.name))
    assert f"fd={card(student)['scores']['evaluate']['fd']:.4g}" in line
    assert "dmd.interval=3" in line and "dset=debug" not in line
    assert "All have dset=debug" in table.stdout


def test_no_runs_are_an_empty_list(listed, outputs):
    assert listed("solver=dmd", "--sort", "fd") == {} and str(outputs) in listed.warnings
    assert not outputs.exists()


@pytest.mark.parametrize(
    "words",
    [["runs", "--grid"], ["evaluate", "absent", "--step"], ["score", "absent", "--against"]],
)
def test_a_repeated_option_is_not_dropped_silently(words, capsys):
    with pytest.raises(UserError):
        app([*words, "1", words[-1], "2"], standalone_mode=False)
    assert f"{words[-1]} takes one value" in capsys.readouterr().err
