"""How a run is spread over processes and micro-batches does not change it. For every solver."""

import os
import shutil
import signal
import sys

import pytest
from commands import DORA, wait_until
from support import (
    REPO,
    assert_close_losses,
    assert_same_run,
    folder_of,
    history,
    logged,
    solver_arguments,
    train,
)

from stillhouse.base.layout import saved_steps, step_folder
from stillhouse.launch.lock import RunLock

LAYOUTS = {
    "replicated": (2, []),
    "sharded": (2, ["fsdp.use=true", "optim.accumulate=3", "activation_checkpointing=true"]),
    "hybrid": (4, ["fsdp.use=true", "fsdp.shard_size=2", "optim.accumulate=2"]),
}
TWO_RANKS = [*DORA, "run", "-d", "--ddp_workers", 2]
# The last batch has one sample, which leaves the other ranks none.
UNEVEN = ["dataset.valid.num_samples=65", "dataset.valid.batch_size=32", "dataset.batch_size=30"]


def assert_close_runs(a, b):
    assert_close_losses(a, b)
    for ours, theirs in zip(history(a), history(b), strict=True):
        assert ours["valid"] == pytest.approx(theirs["valid"], rel=1e-3, abs=0.02)
        main = next(name for name in ("fd", "mel", "ce") if name in ours["valid"])
        assert ours["valid"][main] == pytest.approx(theirs["valid"][main], rel=1e-3)


def rewound(run, target):
    """A copy that has only the first epoch's checkpoint."""
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(run, target)
    shutil.rmtree(step_folder(target, 20))


@pytest.mark.slow_except(args=["flow"])
def test_accumulation(args, finished):
    assert_close_runs(train(*args, "optim.accumulate=3"), finished(*args))


@pytest.mark.slow_except(args=["dmd"])
def test_two_ranks_match_one_and_one_can_go_on_from_them(args, finished, train_on):
    assert_layout_matches(args, "sharded", finished, train_on)


@pytest.mark.parametrize("layout", ["replicated", "hybrid"])
@pytest.mark.slow_except(image_args=["flow"], layout=["replicated"])
def test_other_layouts_match_one_process(image_args, finished, train_on, layout):
    assert_layout_matches(image_args, layout, finished, train_on)


def assert_layout_matches(args, layout, finished, train_on):
    args, (count, extra) = args + UNEVEN, LAYOUTS[layout]
    run = train_on(count, *args, *extra)
    assert_close_runs(run, finished(*args))
    shutil.rmtree(step_folder(run, 20))
    assert_close_runs(train(*args), finished(*args))


@pytest.mark.slow_except(image_args=["flow"])
def test_sharded_ranks_go_on_from_one_process(image_args, finished, train_on):
    rewound(finished(*image_args), folder_of(*image_args))
    assert_close_runs(train_on(2, *image_args, "fsdp.use=true"), finished(*image_args))


@pytest.mark.slow
def test_torchrun(teacher, finished, start):
    args = solver_arguments("dmd", teacher)
    rewound(finished(*args), folder_of(*args))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    loopback += ["--local-addr", "127.0.0.1", "--rdzv-conf", "is_host=1"]
    output = start(*torchrun, *loopback, "-m", "stillhouse.train", *args, "fsdp.use=true").succeed()
    assert "Resumed from step 10" in output
    assert_close_runs(folder_of(*args), finished(*args))


@pytest.mark.slow
def test_sharded_ranks_stop_together_and_resume_exactly(image_args, ranks, train_on, tmp_path):
    image_args = [*image_args, "fsdp.use=true"]
    run, (main, other) = folder_of(*image_args), ranks(2, *image_args)
    main.until(lambda: len(logged(run)) >= 3)
    other.signal_all(signal.SIGTERM)
    assert main.wait() == other.wait() == 128 + signal.SIGTERM, main.output
    assert saved_steps(run)[-1] == len(logged(run))
    resumed = train_on(2, *image_args).rename(tmp_path / "resumed")
    assert_same_run(resumed, train_on(2, *image_args))


def test_dora_passes_term_on_and_waits_for_its_ranks_to_save(start):
    args = ["dset=debug", "optim.updates_per_epoch=100000", "logging.every=1"]
    run, job = folder_of(*args), start(*TWO_RANKS, *args)
    job.until(lambda: logged(run))
    os.kill(job.pid, signal.SIGTERM)
    assert job.wait() == 128 + signal.SIGTERM, job.output
    assert saved_steps(run) == [len(logged(run))]


@pytest.mark.slow_except(image_args=["flow"])
def test_replicated_data_gives_every_rank_the_whole_batch(image_args, finished, train_on):
    image_args = [*image_args, "dataset.batch_size=1"]  # which two ranks could not share out
    assert_close_losses(train_on(2, *image_args, "dataset.replicate=true"), finished(*image_args))


FAULTY = """
import os, signal, sys, time, torch
from stillhouse.engine.stream import Stream
take = Stream.__next__
def faulty(self):
    batches = take(self)
    if self.position == 12 * self.batch_size:
        {fault}
    return batches
Stream.__next__ = faulty
"""


def with_fault(tmp_path, fault):
    """An environment in which each rank runs `fault` at step 12."""
    folder = tmp_path / "faulty"
    folder.mkdir()
    body = FAULTY.format(fault=fault).replace("\n", "\n    ")
    (folder / "sitecustomize.py").write_text(f"import os\nif 'RANK' in os.environ:{body}")
    return {"PYTHONPATH": f"{folder}:{REPO}"}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        # Rank 0 hangs, as it would in a collective on a GPU.
        ("time.sleep(9999) if os.environ['RANK'] == '0' else 1 / 0", "ZeroDivisionError"),
        ("os.environ['RANK'] == '1' and os.kill(os.getpid(), 9)", "rank 1 was killed by SIGKILL"),
    ],
    ids=["raises", "killed"],
)
def test_a_dying_rank_ends_the_job_in_the_main_log(teacher, start, tmp_path, fault, message):
    args = ["dset=debug", "optim.updates_per_epoch=10"]
    job = start(*TWO_RANKS, *args, env=with_fault(tmp_path, fault))
    assert job.wait() != 0
    assert message in job.output
    assert saved_steps(folder_of(*args)) == [10]
    lock = RunLock(folder_of(*args))
    wait_until(lock.try_acquire, patience_s=5)
    lock.release()


@pytest.mark.slow
def test_one_ranks_non_finite_gradient_is_skipped_by_all(start, tmp_path):
    args = ["dset=debug", "optim.max_updates=15", "logging.every=1", "fsdp.use=true"]
    fault = "batches[0].x.mul_(torch.nan if os.environ['RANK'] == '1' else 1)"
    start(*TWO_RANKS, *args, env=with_fault(tmp_path, fault)).succeed()
    assert [row["step"] for row in logged(folder_of(*args)) if row["loss"] is None] == [12]
