"""What a job checks and says before it trains: its GPUs, its batch, and its time-outs."""

import json
import os
import re
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from commands import DORA, STILLHOUSE
from dora.distrib import DistribSpec
from signatures import PINNED
from support import SHORT, folder_of, logged, train

from stillhouse.base import hub
from stillhouse.base.devices import GRID_GPUS, pick_device
from stillhouse.base.errors import UserError
from stillhouse.builders.layout import fitted
from stillhouse.config.compose import compose
from stillhouse.data.dummy import Dummy
from stillhouse.engine.world import World
from stillhouse.launch import processes
from stillhouse.launch.local import run_locally
from stillhouse.launch.main import Main

VISIBLE = "CUDA_VISIBLE_DEVICES"
COMMANDS = [command for batch in json.loads(PINNED.read_text()) for command in batch["runs"]]


@pytest.fixture
def node(monkeypatch):
    """Sets how many GPUs torch sees, and the job's variables."""

    def set_up(count, **variables):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.delenv(VISIBLE, raising=False)
        for key, value in variables.items():
            monkeypatch.setenv(key, value)

    return set_up


@pytest.mark.parametrize(
    "given",
    [
        {VISIBLE: "0"},
        {VISIBLE: "GPU-8932f937,GPU-1"},
        {"SLURM_JOB_GPUS": "0"},
        {"SLURM_STEP_GPUS": "2,3", VISIBLE: ""},
        {"SLURM_GPUS_ON_NODE": "10"},
        {"SLURM_GPUS_PER_TASK": "a100:1"},
        {GRID_GPUS: "1"},
    ],
    ids=str,
)
def test_a_job_that_was_given_gpus_never_falls_back_to_the_cpu(node, given):
    node(0, **given)
    with pytest.raises(UserError, match=r"(?s)was given a GPU by .*device=cpu"):
        pick_device("auto")
    assert pick_device("cpu").type == "cpu"


@pytest.mark.parametrize(
    "given",
    [
        {},
        *({VISIBLE: value} for value in ("", "-1", "NoDevFiles")),
        {"SLURM_JOB_ID": "1", "SLURM_GPUS_ON_NODE": "0", "SLURM_JOB_GPUS": ""},
        {GRID_GPUS: "0", "SLURM_JOB_GPUS": "0"},
    ],
    ids=str,
)
def test_a_job_that_was_given_none_takes_the_cpu(node, given):
    node(0, **given)
    assert pick_device("auto").type == "cpu"


@pytest.mark.parametrize(
    ("built", "visible", "cause"),
    [(False, "0", "is a CPU build"), (True, "-1", "hides them"), (True, "0", "too old \\(torch")],
)
def test_the_likely_cause_is_named(node, monkeypatch, built, visible, cause):
    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old. Please update it.")

    node(0, SLURM_JOB_GPUS="0", **{VISIBLE: visible})
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch.cuda, "init", init)
    for device in ("auto", "cuda"):
        with pytest.raises(UserError, match=cause):
            train("dset=debug", f"device={device}")


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a computer without a GPU")
def test_a_local_grid_and_other_commands_stop_too(home, start, teacher, monkeypatch, capsys):
    (home / "grids/mine.py").write_text(
        "from stillhouse.grids import Grid\n@Grid\ndef explorer(launcher):\n"
        "    launcher(dset='debug')\n    launcher.slurm(gpus=0)(dset='debug', seed=1)\n"
    )
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    assert run_locally("mine", 1) == 1
    table, messages = capsys.readouterr()
    assert re.findall("FAI|COM", table) == ["FAI", "COM"] and "was given a GPU" in messages
    process = start(*STILLHOUSE, "sample", teacher, "-o", "a.png")
    assert process.wait() == 1 and "--device cpu" in process.output


def test_a_task_takes_its_own_gpu_whether_or_not_it_is_bound(node):
    for visible, index in ((8, 5), (1, 0)):
        node(visible, SLURM_LOCALID="5")
        assert pick_device("auto", 5) == torch.device("cuda", index)
    node(1, SLURM_LOCALID="0")  # one task, in which torchrun starts too many
    with pytest.raises(UserError, match="needs CUDA device 5"):
        pick_device("auto", 5)


def test_the_log_gives_the_setting_before_training(teacher):
    before = (teacher / "solver.log.0").read_text().partition("| loss")[0]
    for part in ("Device: cpu", "precision: float32", "torch's choice", "1 rank, batch of 32"):
        assert part in before


def test_the_log_names_no_kernel_or_sharding_that_is_not_used():
    cfg = compose(["solver=compression", "kernels.attention=cudnn", "fsdp.use=true"]).cfg
    words = processes.setting_in_words(cfg, World(size=2))
    assert "kernel: default" in words and "2 ranks, replicated" in words


@pytest.mark.parametrize("command", [command for command in COMMANDS if "recipe=" in command])
@pytest.mark.xdist_group("composing")
@pytest.mark.slow
def test_every_recipe_starts_or_names_a_setting_that_does(command):
    run = compose(argv := command.split())
    for ranks in (1, 8, 32, 64):
        if run.cfg.dataset.batch_size >= ranks:
            fit = fitted(run, ranks)
            assert (fit.delta, fit.experiment_keys) == (run.delta, run.experiment_keys)
        else:
            with pytest.raises(UserError, match=f"Set dataset.batch_size={ranks}, which changes"):
                fitted(run, ranks)
            fit = fitted(compose([*argv, f"dataset.batch_size={ranks}"]), ranks)
        data_ranks = ranks // fit.cfg.parallel.sequence
        assert fit.cfg.dataset.batch_size >= data_ranks * fit.cfg.optim.accumulate


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        ("model=wan/1.3b optim.accumulate=8", "optim.accumulate=2"),
        ("dataset.batch_size=8 optim.accumulate=2", "dataset.batch_size=32 optim.accumulate=1"),
        ("solver=compression dataset.train.batch_size=4", "dataset.train.batch_size=32"),
        ("fsdp.use=true fsdp.shard_size=7", "fsdp.shard_size=8"),
    ],
)
def test_an_impossible_override_names_the_nearest_that_works(overrides, advice):
    with pytest.raises(UserError, match=f"Set {advice}"):
        fitted(compose(overrides.split()), 32)
    fitted(compose([*overrides.split(), *advice.split()]), 32)


def test_the_batch_is_checked_before_any_model_is_looked_for(monkeypatch):
    monkeypatch.delattr(hub, "locate")
    with pytest.raises(UserError, match=r"Set optim\.accumulate=64"):
        train("model=wan/1.3b", "device=cpu", "optim.accumulate=65")


def test_a_grid_checks_the_batch_before_it_submits(home, start):
    (home / "grids/mine.py").write_text(
        "from stillhouse.grids import Grid\n@Grid\ndef explorer(launcher):\n"
        "    launcher.slurm(gpus=64)(dset='debug')\n"
    )
    process = start(*DORA, "grid", "mine", "--no_monitoring", env={"PATH": ""})  # so no SLURM
    assert process.wait() == 1 and "Set dataset.batch_size=64" in process.output, process.output


def test_a_recipe_lowers_its_accumulation_and_the_data_is_hashed_once(home, monkeypatch):
    (home / "config/recipe").mkdir()
    (home / "config/recipe/mine.yaml").write_text("optim: {accumulate: 8, max_updates: 1}")
    calls = []
    monkeypatch.setattr(Dummy, "fingerprint", lambda own: calls.append(own) or "same")
    run = train(*SHORT, "dset=dummy", "recipe=mine", "dataset.batch_size=2", "model=dit/micro")
    assert "optim.accumulate=2 in place of 8" in (run / "solver.log.0").read_text()
    assert len(logged(run)) == len(calls) == 1


def test_every_process_group_gets_the_time_out(monkeypatch, tmp_path):
    for name in ("default_pg_timeout", "default_pg_nccl_timeout"):  # so that they are put back
        monkeypatch.setattr(dist.distributed_c10d, name, getattr(dist.distributed_c10d, name))
    monkeypatch.setenv(processes.RENDEZVOUS, str(tmp_path / "rendezvous"))
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    cpu, timeout = torch.device("cpu"), timedelta(seconds=77)
    world = processes._connect(DistribSpec(0, 1, 0, 0, 1, "env"), cpu, timeout)
    try:
        mesh = dist.device_mesh.init_device_mesh("cpu", (1, 1))
        for group in (dist.group.WORLD, world.control, world.storage, *mesh.get_all_groups()):
            assert group._get_backend(cpu).options._timeout == timeout
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("missing", ["never comes", "hangs"])
@pytest.mark.slow_except(missing=["never comes"])
def test_a_missing_rank_ends_the_wait_with_the_key_to_raise(missing, start, ranks, home, tmp_path):
    if missing == "hangs":
        (home / "plugins").mkdir()
        (home / "plugins/hang.py").write_text(
            "import os, time\nfrom stillhouse.engine.stream import Stream\n"
            "if os.environ.get('RANK') == '1':\n    Stream.__next__ = lambda _: time.sleep(600)\n"
        )
        first, _ = ranks(2, *SHORT, "parallel.timeout_s=10")
    else:
        env = {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1"}
        env[processes.RENDEZVOUS] = str(tmp_path / "rendezvous")
        first = start(*DORA, "run", *SHORT, "parallel.timeout_s=0.2", env=env)
    assert first.wait() == 1 and "with parallel.timeout_s=" in first.output, first.output
    assert "Traceback" not in first.output
    assert folder_of(*SHORT, "parallel.timeout_s=1") == folder_of(*SHORT)


def test_ranks_meet_below_the_ephemeral_ports_unless_one_is_given():
    def port(xp, **given):
        ranks = {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1"}
        with mock.patch.dict(os.environ, ranks | given), xp.enter():
            processes._set_rendezvous()
            return int(os.environ["MASTER_PORT"])

    xps = [Main().get_xp([f"seed={seed}"]) for seed in range(8)]
    ports = set(map(port, xps))
    assert len(ports) == 8 and all(20_000 <= each < 32_768 for each in ports)
    assert port(xps[0], MASTER_PORT="51036") == 51036
