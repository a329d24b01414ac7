"""Grids and cluster settings, as far as they go without SLURM."""

import re
import signal
import statistics

import pytest
from commands import DORA, STILLHOUSE
from dora.explore import Herd, Launcher
from dora.shep import Shepherd
from support import card, folder_of, logged

from stillhouse.base.errors import UserError
from stillhouse.base.layout import saved_steps
from stillhouse.grids import Grid
from stillhouse.launch.cluster import read_cluster, sbatch_settings
from stillhouse.launch.local import gpu_share, run_locally
from stillhouse.launch.main import Main
from stillhouse.launch.sweeps import find_explorer, grid_files


def write_grid(home, *runs):
    lines = [f"    launcher({argv!r})\n" for argv in runs]
    header = "from stillhouse.grids import Grid\n@Grid\ndef explorer(launcher):\n"
    (home / "grids/mine.py").write_text(header + "".join(lines))


def submitted(name):
    main, herd = Main(), Herd()
    find_explorer(name)(Launcher(Shepherd(main), main.get_slurm_config(), herd))
    return herd, [sig for array in herd.job_arrays for sig in array]


@pytest.mark.parametrize("name", sorted(grid_files()))
@pytest.mark.xdist_group("composing")
def test_every_shipped_grid_composes(name, monkeypatch):
    monkeypatch.setenv("STILLHOUSE_VIDEOS", "my clips")
    monkeypatch.setenv("STILLHOUSE_AUDIO", "my songs")
    herd, sigs = submitted(name)
    assert sigs and len(herd.sheeps) > 1
    nodes = {sbatch_settings(slurm)["nodes"] for slurm in herd.slurm_configs.values()}
    large = {"wan_14b": {8}, "musicgen_sizes": {4, 8, 12}, "audiogen_sizes": {4, 8}}
    assert nodes == large.get(name, {1})
    held = {herd.sheeps[sig].xp.cfg.solver for sig in herd.sheeps.keys() - set(sigs)}
    assert not name.startswith("wan") or held == {"self_forcing"}


def test_runs_are_held_until_what_they_name_is_done(home):
    teacher, student = folder_of("dset=debug"), folder_of("solver=dmd", "dset=debug")
    tuned = ["solver=dmd", "dset=debug", f"student=//sig/{student.name}"]
    write_grid(home, tuned, ["solver=dmd", "dset=debug"])
    for expected in (teacher, student, folder_of(*tuned)):
        assert submitted("mine")[1] == [expected.name]
        expected.mkdir(parents=True)
        (expected / ".done").touch()
    assert submitted("mine")[1] == []


def test_a_grid_that_is_being_cleared_starts_from_its_parents(home, monkeypatch):
    write_grid(home, ["solver=dmd", "dset=debug"])
    for run in (teacher := folder_of("dset=debug"), folder_of("solver=dmd", "dset=debug")):
        run.mkdir(parents=True)
        (run / ".done").touch()
    monkeypatch.setattr(Grid, "clearing", True)
    assert submitted("mine")[1] == [teacher.name]


@pytest.mark.slow
def test_a_local_grid_survives_ctrl_c_and_skips_what_is_done(start, capsys):
    runs = [
        folder_of("solver=dmd", "dset=debug", f"dmd.steps={steps}", f"seed={seed}")
        for steps in ("1000", "1000,500")
        for seed in (0, 1)
    ]
    command = [*STILLHOUSE, "grid", "quick", "--local", "--jobs", 2]
    first = start(*command)
    first.until(lambda: logged(runs[0]))
    first.signal_all(signal.SIGINT)
    assert first.wait() == 130 and "Traceback" not in first.output, first.output
    assert saved_steps(runs[0]) and not logged(runs[3])

    output = start(*command).succeed()
    assert f"{folder_of('dset=debug').name} has finished already" in output
    scores = [card(run)["scores"]["evaluate"]["fd"] for run in runs]
    for run, score in zip(runs, scores, strict=True):
        assert re.search(f"COM +{run.name} .* {score:.3f}", output), output
    assert f"{statistics.mean(scores[:2]):.3f}±{statistics.stdev(scores[:2]):.3f}" in output

    assert run_locally("quick", None) == 0
    assert capsys.readouterr().err.count("has finished already") == 5


@pytest.mark.slow
def test_a_failing_run_is_shown_and_the_rest_go_on(home, capsys):
    bad = ["dset=debug", "freeze=[nothing]"]
    child = ["dset=debug", f"continue_from=//sig/{folder_of(*bad).name}"]
    write_grid(home, bad, child, ["dset=debug"])
    assert run_locally("mine", 1) == 1
    table, messages = capsys.readouterr()
    assert re.findall("FAI|N/A|COM", table) == ["FAI", "N/A", "COM"]
    assert "Unknown parameter in freeze" in messages


def test_a_misspelt_grid_fails(start):
    process = start(*DORA, "grid", "quik")
    assert process.wait() == 1 and "Did you mean 'quick'" in process.output


def test_gpus_are_shared_out():
    gpus = ["0", "1", "2"]
    assert gpu_share(2, gpus, ["0"], slots=3) == ("1", "2")
    assert gpu_share(2, gpus, ["0", "1"], slots=3) is None
    assert gpu_share(1, gpus, ["0", "1", "2", "0"], slots=6) == ("1",)
    assert gpu_share(8, gpus, [], slots=3) == ("0", "1", "2")
    assert gpu_share(1, [], [], slots=2) == ()


def test_the_defaults_ask_a_site_for_nothing_but_a_gpu():
    asked = {key: value for key, value in sbatch_settings(read_cluster()).items() if value}
    assert asked.keys() == {
        "nodes",
        "ntasks_per_node",
        "gres",
        "signal_delay_s",
        "array_parallelism",
    }


def test_the_cluster_file_shapes_the_job(home):
    text = (
        "\ufeffgpus: 8\r\ngpus_per_node: 4\r\n\r\naccount: lab\r\nqos: high\r\nmem_per_gpu: 2.5\r\n"
        "signal_delay_s: 300\r\nsbatch_args: {mem: 0, gres: null, --gpus-per-node: 'a100:4'}\r\n"
    )
    (home / "Cluster.YAML").write_bytes(text.encode())
    settings = sbatch_settings(read_cluster())
    assert [settings[k] for k in ("nodes", "ntasks_per_node", "mem")] == [2, 4, 0]
    assert [settings[k] for k in ("account", "qos", "signal_delay_s")] == ["lab", "high", 300]
    assert settings["gres"] is None
    assert settings["additional_parameters"] == {"gpus_per_node": "a100:4"}


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("partiton: a", "Did you mean 'partition'"),
        ("time: soon", "time"),
        ("time: 12:00:00", "minutes"),
        ("- a", "section of keys"),
        ("a: [", "Cannot read"),
        ("partition: a\npartition: b", "twice"),
        ("gpus: 12", "whole nodes"),
        ("time: 1", "signal_delay_s"),
    ],
)
def test_a_bad_cluster_file_is_named(home, text, says):
    (home / "cluster.yaml").write_text(text)
    with pytest.raises(UserError, match=says):
        sbatch_settings(read_cluster())
