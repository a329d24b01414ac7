"""Prompts and paths given to `stillhouse` stay text. Interpolation on purpose still works."""

import json
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stillhouse import cli
from stillhouse.cli.job import run_job
from stillhouse.config.compose import compose
from stillhouse.config.defaults import as_dict
from stillhouse.config.literals import literal, literal_overrides
from stillhouse.config.overrides import value_of, written
from stillhouse.launch.main import Main
from stillhouse.launch.parents import parents_of

HOME = "${oc.env:HOME}"


@given(st.lists(st.sampled_from([HOME, "${", "}", "$", "\\", "???", "'", '"', " ", "ä"])))
def test_any_text_comes_back_as_it_was(parts):
    text = "".join(parts)
    assert as_dict({"a": value_of("a", written(literal(text)), False)}) == {"a": text}


@pytest.mark.parametrize("text", [HOME, "a\\${seed}", "5 ${", "???"])
def test_the_command_that_a_job_prints_keeps_its_texts(text, tmp_path, capsys):
    own = [f"negative_prompt={text}", f"generate={{prompts:[{written(text)}]}}"]
    job = {"workload_type": "self_forcing_t2v", "data_path": text}
    job["overrides"] = [*own, f"teacher={text}", "student=auto"]
    (path := tmp_path / "job.json").write_text(json.dumps(job))
    run_job(path, True, False, None)
    run = compose(Main().get_xp(shlex.split(capsys.readouterr().out)[2:]).argv)  # as it is stored
    assert run.cfg.generate.prompts == (text,)
    for each in (run, parents_of(run)["student"]):
        for cfg in (each.cfg, Main().xp_of(each).cfg):
            assert cfg.datasource.train == cfg.negative_prompt == cfg.teacher == text


@pytest.mark.parametrize("command", [cli.fetch, cli.plan])
def test_a_reference_stays_text(command):
    with pytest.raises(ValueError, match=r"Found no model '\$\{oc\.env:HOME\}/x'"):
        command([f"continue_from={HOME}/x"])


def test_a_grids_prompts_and_paths_stay_text():
    argv = Main().value_to_argv({"generate.prompts": [HOME], "datasource.train": Path(HOME)})
    cfg = compose(argv).cfg
    assert (cfg.generate.prompts, cfg.datasource.train) == ((HOME,), HOME)


def test_interpolation_on_purpose_still_works(monkeypatch):
    monkeypatch.setenv("HOME", "/mine")
    assert compose([f"datasource.train={HOME}/x"]).cfg.datasource.train == "/mine/x"
    argv = ["datasource.train=a", "datasource.valid=${datasource.train}/b", "seed=${optim.epochs}"]
    cfg = compose(literal_overrides([*argv, f"generate.prompts={HOME}"])).cfg
    assert (cfg.datasource.valid, cfg.seed) == ("a/b", cfg.optim.epochs)
    assert cfg.generate.prompts == (HOME,)
