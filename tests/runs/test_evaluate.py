"""`stillhouse evaluate`, and the file that it adds to."""

import json
import multiprocessing
import shutil
import sys
import tarfile
from dataclasses import replace

import pytest
from commands import STILLHOUSE
from support import REPO, card, folder_of, history, solver_arguments, train

from stillhouse.base import files
from stillhouse.base.errors import UserError
from stillhouse.base.evaluations import Evaluation, read_evaluations
from stillhouse.base.layout import saved_steps, step_folder
from stillhouse.cards.references import resolve
from stillhouse.cli import app
from stillhouse.config.scoring import scoring_config
from stillhouse.exporting.folder import export
from stillhouse.launch.lock import RunLock
from stillhouse.launch.processes import RENDEZVOUS
from stillhouse.launch.record import read_record

STORED = REPO / "tests" / "stored" / "v1"
ROW = Evaluation(step=3, overrides=("seed=1",), time="2026-01-01T00:00:00+00:00", scores={"fd": 1})


@pytest.fixture
def evaluate(capsys):
    def command(*argv):
        capsys.readouterr()
        app(["evaluate", *map(str, argv), "--json"], standalone_mode=False)
        return json.loads(capsys.readouterr().out)

    return command


@pytest.fixture
def run(teacher, tmp_path):
    return shutil.copytree(teacher, tmp_path / "my run ${x} (Übung)")


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): files.sha256(path) for path in paths}


def changed(before, after):
    return {name for name in before | after if before.get(name) != after.get(name)}


@pytest.mark.slow_except(args=["flow", "dmd", "musicgen"])
def test_a_run_gets_its_own_scores_again_and_nothing_else_changes(
    args, finished, evaluate, outputs
):
    run = shutil.copytree(finished(*args), folder_of(*args))
    before, row = contents(run), evaluate(f"//sig/{run.name}")
    assert row["scores"] == pytest.approx(history(run)[-1]["evaluate"], rel=1e-6)
    assert (row["step"], row["overrides"]) == (card(run)["step"], [])
    assert changed(before, contents(run)) - {"report.html"} == {"scores.jsonl"}
    assert [json.loads(each.as_json()) for each in read_evaluations(run)] == [row]
    assert list((outputs / "xps").iterdir()) == [run]


def test_a_pruned_run_names_the_baseline_that_it_has_lost(
    lm_parts, finished, evaluate, tmp_path, caplog
):
    run = shutil.copytree(finished(*solver_arguments("musicgen", lm_parts)), tmp_path / "run")
    for step in saved_steps(run):
        shutil.rmtree(step_folder(run, step) / "state")
    own = {k: v for k, v in history(run)[-1]["evaluate"].items() if not k.startswith("unigram/")}
    assert evaluate(run)["scores"] == pytest.approx(own, rel=1e-6)
    assert "The training state is gone" in caplog.text and "unigram/ce" in caplog.text


def test_any_step_gets_its_validation_scores_again(run, evaluate):
    first, last = history(run)
    by_step = evaluate(run, "execute_only=valid", "--step", 40)
    by_folder = evaluate(step_folder(run, 80), "execute_only=valid")
    assert (by_step["step"], by_step["scores"]) == (40, pytest.approx(first["valid"]))
    assert (by_folder["step"], by_folder["scores"]) == (80, pytest.approx(last["valid"]))
    with pytest.raises(UserError, match=r"no checkpoint at step 7.*\[40, 80\]"):
        evaluate(run, "--step", 7)


def test_execute_only_shows_its_result_in_the_report_too(outputs, teacher):
    run = shutil.copytree(teacher, outputs / "xps" / teacher.name)
    train(*json.loads((run / ".argv.json").read_text()), "execute_only=evaluate")
    (row,) = read_evaluations(run)
    assert row.time in (run / "report.html").read_text()


def test_overrides_apply_as_in_a_run_of_those_settings(run, teacher, evaluate):
    given = ["sampler={steps:2,guidance:2}", "dataset.evaluate.num_samples=50", "seed=3"]
    row = evaluate(run, *given)
    other = train("dset=debug", f"continue_from={teacher}", "execute_only=evaluate", *given)
    assert row["overrides"] == given and row["scores"] != history(run)[-1]["evaluate"]
    assert row["scores"] == pytest.approx(read_evaluations(other)[0].scores)


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("model.width=8", "model.width does not apply"),
        ("optim={lr:1}", "optim.lr does not apply"),
        ("dset=digits", "dset does not apply"),
        ("dmd.steps=[1000]", "dmd.steps does not apply"),
        ("dataset.valid.num_samples=9", "dataset.valid.num_samples does not apply"),
        ("sampler.stps=2", "Did you mean 'sampler.steps'"),
        ("sampler.steps=0", "Bad value sampler.steps=0"),
        ("score.model=other", "no effect while score.features=pixels"),
        ("negative_prompt=blurry", "negative_prompt does not apply"),
        ("score.features=null", "give no score"),
        ("score.features=motion", "needs videos"),
        ("execute_only=generate", "give scores"),
        ("steps", "not an override"),
    ],
)
def test_an_override_that_cannot_apply_is_refused(run, evaluate, override, named):
    before = contents(run)
    with pytest.raises(UserError, match=named):
        evaluate(run, override)
    assert contents(run) == before


def test_adapters_outlive_their_base_and_keep_its_guidance(teacher, evaluate, tmp_path):
    base = shutil.copytree(teacher, tmp_path / "base")
    tuning = ["lora.rank=1", "flow.cond_dropout=0", "sampler={guidance:2,steps:2}"]
    run = train("dset=debug", f"continue_from={base}", "optim.max_updates=2", *tuning)
    shutil.rmtree(base)
    assert evaluate(run)["scores"] == pytest.approx(history(run)[-1]["evaluate"])


def test_texts_stay_texts_in_the_record_and_in_overrides(teacher):
    values = read_record(teacher).config | {"datasource.train": "a ${seed} ???"}
    cfg = scoring_config(values, ["negative_prompt=${oc.env:HOME}", "sampler.guidance=2"]).cfg
    assert (cfg.datasource.train, cfg.negative_prompt) == ("a ${seed} ???", "${oc.env:HOME}")


def test_a_live_run_gets_the_row_alone(run, evaluate):
    (run / ".done").unlink()
    lock = RunLock(run)
    assert lock.try_acquire()
    before = contents(run)
    evaluate(run)
    lock.release()
    assert changed(before, contents(run)) == {"scores.jsonl"}


def test_a_student_needs_the_teacher_that_it_had(student, teacher, evaluate, tmp_path):
    run = shutil.copytree(student, tmp_path / "student")
    record = run / "run.json"
    record.write_text(record.read_text().replace(str(teacher), "gone"))
    with pytest.raises(UserError, match="add teacher=REF"):
        evaluate(run)
    other = next(s for s in saved_steps(teacher) if s != card(teacher)["step"])
    with pytest.raises(UserError, match="the weights of teacher"):
        evaluate(run, f"teacher={step_folder(teacher, other)}")
    scores = evaluate(run, f"teacher={teacher}")["scores"]
    assert scores == pytest.approx(history(run)[-1]["evaluate"])


def test_a_released_run_is_scored_and_an_export_says_what_it_needs(evaluate, tmp_path):
    with tarfile.open(STORED / "run.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    run = tmp_path / "run"
    assert evaluate(run)["scores"] == pytest.approx(history(run)[-1]["evaluate"], rel=1e-3)
    export(resolve(run), tmp_path / "exported", False)
    with pytest.raises(UserError, match="continue_from=MODEL execute_only=evaluate"):
        evaluate(tmp_path / "exported")


@pytest.mark.slow
def test_ranks_share_one_evaluation(student, start, tmp_path):
    run = shutil.copytree(student, tmp_path / "student")
    env = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", RENDEZVOUS: str(tmp_path / "meeting")}
    command = [*STILLHOUSE, "evaluate", run, "fsdp.use=true"]
    for rank in [start(*command, env=env | {"RANK": str(r)}) for r in range(2)]:
        rank.succeed()
    (row,) = read_evaluations(run)
    assert row.scores == pytest.approx(history(run)[-1]["evaluate"], rel=1e-3)


def test_the_stored_sample_opens():
    first, second = read_evaluations(STORED)
    assert (first.step, first.scores) == (2, {"fd": 52.5, "teacher/fd": 0.25})
    assert (second.overrides, second.scores) == (("negative_prompt=Bär ${x}",), {"fd": None})


def test_a_row_that_is_cut_anywhere_is_passed_over_and_then_replaced(tmp_path):
    line = replace(ROW, overrides=("negative_prompt=Bär",)).as_json().encode()
    for length in range(len(line)):
        (tmp_path / "scores.jsonl").write_bytes(f"{ROW.as_json()}\n".encode() + line[:length])
        assert read_evaluations(tmp_path) == [ROW]
        ROW.append_to(tmp_path)
        assert (tmp_path / "scores.jsonl").read_text() == 2 * f"{ROW.as_json()}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("layout", ["{0}\r\n\r\n{0}\r\n", "{0}\n{0}"])
def test_a_file_that_an_editor_saved_keeps_its_rows(tmp_path, encoding, layout):
    (tmp_path / "scores.jsonl").write_bytes(layout.format(ROW.as_json()).encode(encoding))
    replace(ROW, scores={"fd": float("nan")}).append_to(tmp_path)
    assert read_evaluations(tmp_path) == [ROW, ROW, replace(ROW, scores={"fd": None})]


@pytest.mark.parametrize(
    ("line", "named"), [("{oops", "line 1 is not valid JSON"), ('{"format_version": 2}', "Upgrade")]
)
def test_any_other_bad_row_is_named(tmp_path, line, named):
    (tmp_path / "scores.jsonl").write_text(f"{line}\n{ROW.as_json()}\n")
    with pytest.raises(UserError, match=named):
        read_evaluations(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_writers_at_once_lose_no_row(tmp_path):
    def write(first):
        for step in range(first, first + 20):
            replace(ROW, step=step, overrides=("long" * 5000,)).append_to(tmp_path)

    (tmp_path / "scores.jsonl").write_text('{"cut')
    forks = multiprocessing.get_context("fork")
    writers = [forks.Process(target=write, args=(first,)) for first in (0, 20, 40)]
    for action in ("start", "join"):
        for writer in writers:
            getattr(writer, action)()
    assert sorted(row.step for row in read_evaluations(tmp_path)) == list(range(60))
