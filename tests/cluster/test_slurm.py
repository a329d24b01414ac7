"""Grids on a real SLURM of one node. No SLURM command here reaches any other cluster."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch
from commands import DORA, STILLHOUSE, wait_until
from long_stages import stick_once
from support import REPO, assert_close_losses, assert_same_run, folder_of, logged, solver_arguments

from stillhouse.base.layout import saved_steps
from stillhouse.launch import cluster
from stillhouse.launch.record import code_fingerprint, read_record

pytestmark = [pytest.mark.slurm, pytest.mark.xdist_group("slurm")]

PROGRAMS = ("slurmctld", "slurmd", "slurmdbd", "sbatch", "munged", "mariadbd", "ip")


@pytest.fixture(scope="module")
def clients():
    missing = [p for p in PROGRAMS if not shutil.which(p, path="/usr/sbin:/usr/bin:/sbin:/bin")]
    if os.geteuid() != 0 or missing:
        reason = "the test cluster needs root and Debian's SLURM, which .ci/run installs"
        (pytest.fail if os.environ.get("REQUIRE_SLURM") else pytest.skip)(reason)
    with tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp") as folder:  # short, for sockets
        command = [Path(__file__).with_name("slurm.sh"), folder]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            assert server.stdout.readline() == b"ready\n"
            yield Path(folder) / "bin"
            server.communicate()


@pytest.fixture(autouse=True)
def slurm(clients, monkeypatch):
    def call(name, *arguments):
        return subprocess.check_output([clients / name, *map(str, arguments)], text=True).strip()

    monkeypatch.setenv("PATH", f"{clients}:{os.environ['PATH']}")
    yield call
    call("scancel", "--user", "root")
    drain(call)


def drain(slurm):
    def over():
        states = slurm("sacct", "-nX", "-o", "state")
        return not slurm("squeue", "-h") and "RUNNING" not in states and "PENDING" not in states

    wait_until(over, every_s=0.5)


@pytest.fixture
def grid(home, start):
    """Writes a grid of one run, and returns the function that calls `dora grid` on it."""

    def define(argv, **resources):
        (home / "grids/mine.py").write_text(
            "from stillhouse.grids import Grid\n@Grid\ndef explorer(launcher):\n"
            f"    launcher.slurm(**{resources!r})({argv!r})\n"
        )
        command = [*DORA, "grid", "mine", "--no_monitoring"]
        return lambda *flags, **options: start(*command, *flags, **options).succeed()

    return define


def job_log(run):
    return "".join(path.read_text() for path in run.glob("submitit/*_0_log.out"))


@pytest.mark.slow
def test_a_job_file_runs_on_two_gpus(start, text_encoder, tmp_path):
    overrides = [f"model.text_encoder={text_encoder}", "model=wan/micro", "score.features=null"]
    overrides += ["device=cpu", "logging.log_wandb=false", "dataset.generate.num_samples=1"]
    job = {"num_gpus": 2, "max_train_steps": 2, "overrides": [*overrides, "sampler.steps=1"]}
    (tmp_path / "job.json").write_text(json.dumps(job))
    command = ["job", "job.json", "--slurm", "--output-dir", "my runs"]
    start(*STILLHOUSE, *command, fresh=True).succeed()
    (run,) = (tmp_path / "my runs/xps").iterdir()
    assert saved_steps(run) == [2] and (run / "solver.log.1").exists()


@pytest.mark.slow
def test_a_job_runs_the_plug_ins_that_it_was_sent_with(grid, slurm, home):
    shutil.copytree(REPO / "examples" / "home", home, dirs_exist_ok=True)
    (home / "cluster.yaml").write_text("gpus: 0\nsbatch_args: {hold: true}\n")
    run = folder_of(*(argv := ["model=mlp", "dset=rings", "optim.max_updates=2"]))
    grid(argv)()
    shutil.rmtree(home / "plugins")
    slurm("scontrol", "release", slurm("squeue", "-h", "-o", "%i"))
    drain(slurm)
    assert (run / ".done").exists(), job_log(run)


@pytest.mark.slow
def test_the_quick_grid_finishes_in_one_call(start, outputs):
    output = start(*DORA, "grid", "quick", "--interval", 0.05).succeed()
    table = output[output.rindex("Base name") :]
    assert table.count("COM") == 4 and table.count("±") == 2 * 6, output
    assert len(list(outputs.glob("xps/*/.done"))) == 5
    assert (folder_of("dset=debug") / "solver.log.0").read_text().count("Train Summary") == 2


@pytest.mark.slow
def test_stages_run_with_the_settings_and_code_they_were_sent_with(grid, slurm, home, tmp_path):
    (home / "cluster.yaml").write_text(
        "partition: main\nconstraint: test\ngpus: 0\ncpus_per_gpu: 1\nmem_per_gpu: 1.5\ntime: 20\n"
        "setup: [echo the setup ran]\nsbatch_args: {comment: mine, hold: true}\n"
    )
    checkout, argv = tmp_path / "checkout", ["solver=dmd", "dset=debug"]
    shutil.copytree(REPO / "stillhouse", checkout / "stillhouse")
    call, parent = grid(argv), folder_of("dset=debug")
    assert "1 runs wait for a parent" in call(cwd=checkout, fresh=True)
    job, *described = slurm("squeue", "-h", "-o", "%i %j %f %m %l %k").split()
    assert described == [f"stillhouse_{parent.name}", "test", "1.50G", "20:00", "mine"]

    (checkout / "stillhouse/solvers/flow.py").write_text("raise SystemExit('edited')\n")
    slurm("scontrol", "release", job)
    drain(slurm)
    assert "the setup ran" in job_log(parent) and (parent / ".done").exists(), job_log(parent)
    assert read_record(parent).code == (code_fingerprint(),)

    call()
    assert slurm("squeue", "-h", "-o", "%j") == f"stillhouse_{folder_of(*argv).name}"


@pytest.mark.slow
def test_a_two_task_job_is_retried_after_a_failure(grid, slurm, teacher, student, tmp_path):
    late = tmp_path / "late teacher"
    argv = [*solver_arguments("dmd", late), "fsdp.use=true"]
    call, run = grid(argv, gpus=2), folder_of(*argv)
    call()
    drain(slurm)
    assert "Found no model" in job_log(run) and "FAI" in call()
    shutil.copytree(teacher, late)
    call("--retry")
    drain(slurm)
    assert "COM" in call(), job_log(run)
    assert (run / "solver.log.1").exists() and len(list(run.glob("*/step_20/state/*.distcp"))) == 2
    assert_close_losses(run, student)


@pytest.mark.parametrize("cause", ["preempted", "warned"])
@pytest.mark.slow_except(cause=["preempted"])
def test_an_interrupted_job_requeues_to_the_same_weights(grid, slurm, teacher, finished, cause):
    argv = [*solver_arguments("dmd", teacher), "optim.epochs=1", "optim.updates_per_epoch=300"]
    run = folder_of(*argv)
    grid(argv, gpus=0)()
    wait_until(lambda: len(logged(run)) > 5)
    if cause == "preempted":
        slurm("sbatch", "-p", "urgent", "--exclusive", "-o", "/dev/null", "--wrap", "true")
    else:
        slurm("scancel", "--signal", "USR2", slurm("squeue", "-h", "-o", "%i"))
    wait_until(lambda: saved_steps(run))
    stopped = saved_steps(run)[0]
    reference = finished(*argv)
    drain(slurm)
    assert 5 < stopped < 300 and f"Resumed from step {stopped}." in job_log(run), job_log(run)
    assert_same_run(run, reference)


@pytest.mark.slow
def test_a_cancelled_job_saves_and_stays_cancelled(grid, slurm):
    argv = ["dset=debug", "device=cpu", "optim.updates_per_epoch=100000", "logging.every=1"]
    run = folder_of(*argv)
    grid(argv, gpus=2)()
    wait_until(lambda: logged(run))
    slurm("scancel", "--user", "root")
    drain(slurm)
    assert saved_steps(run) == [len(logged(run))] and "Requeued" not in job_log(run)


@pytest.mark.slow
def test_a_job_requeues_from_within_a_long_render(grid, slurm, home):
    stuck, argv = stick_once(home, "preview"), ["dset=debug", "device=cpu"]
    run = folder_of(*argv)
    grid(argv, gpus=2)()
    wait_until(stuck.exists)
    slurm("scancel", "--signal", "USR2", slurm("squeue", "-h", "-o", "%i"))
    drain(slurm)
    assert job_log(run).count("Requeued") == 1 and (run / ".done").exists(), job_log(run)
    assert "Stopped within a stage" in job_log(run) and "Resumed from step" in job_log(run)


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a computer without a GPU")
def test_a_job_that_finds_no_gpu_fails(grid, slurm):
    call, run = grid(["dset=debug"]), folder_of("dset=debug")
    call()
    drain(slurm)
    assert "was given a GPU" in job_log(run) and "FAI" in call() and not logged(run)


@pytest.mark.slow
@pytest.mark.parametrize("bound", [False, True])
def test_each_task_picks_a_gpu_of_its_own(grid, slurm, home, bound):
    (home / "plugins").mkdir()
    (home / "plugins/gpus.py").write_text(
        "import os, torch\nfrom unittest import mock\n"
        "from stillhouse.base.devices import pick_device\n"
        "if rank := os.environ.get('SLURM_LOCALID'):\n"
        "    seen = os.environ['CUDA_VISIBLE_DEVICES'].split(',')\n"
        "    cuda = {'is_available': lambda: True, 'device_count': lambda: len(seen)}\n"
        "    with mock.patch.multiple(torch.cuda, **cuda):\n"
        "        print('Takes', seen[pick_device('auto', int(rank)).index], 'of', len(seen))\n"
    )
    argv = ["dset=debug", "device=cpu", "optim.max_updates=1"]
    grid(argv, gpus=2, sbatch_args={"gres": None, "gpus-per-task": 1} if bound else {})()
    drain(slurm)
    for rank in (0, 1):
        (log,) = folder_of(*argv).glob(f"submitit/*_{rank}_log.out")
        assert f"Takes {rank} of {1 if bound else 2}" in log.read_text(), log.read_text()


def test_the_time_left_comes_from_slurm(slurm, monkeypatch):
    for limit, expected in [("1-02:03:00", 93_780), ("5", 300), ("UNLIMITED", float("inf"))]:
        job = slurm("sbatch", "--parsable", "--hold", "--time", limit, "--wrap", "true")
        with monkeypatch.context() as patch:
            patch.setenv("SLURM_JOB_ID", job)
            assert cluster.time_left_s() == expected


def test_a_refused_job_gets_a_short_error(home, start):
    (home / "cluster.yaml").write_text("partition: nowhere\n")
    process = start(*DORA, "grid", "quick", "--no_monitoring")
    assert process.wait() == 1
    assert "invalid partition" in process.output and "Traceback" not in process.output
