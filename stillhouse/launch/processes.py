"""Joining a run's processes together, and ending them all when one fails."""

import errno
import logging
import os
import re
import shutil
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from dora.distrib import DistribSpec, get_distrib_spec, set_distrib_env

from ..base.devices import pick_device
from ..base.errors import UserError
from ..builders.layout import layout_in_words
from ..config.schema import RunConfig
from ..engine.display import logging_to
from ..engine.world import World

RENDEZVOUS = "STILLHOUSE_RENDEZVOUS"  # a file, for processes that we start ourselves
_KERNEL_NOTES = {"default": " (torch's choice)"}
_PORTS = range(20_000, 32_768)  # below the ephemeral ones
_POLL_S = 0.5
_LINGER_S = 10
_TIMED_OUT = re.compile(r"Timed out|timed out|[wW]ait timeout")  # gloo's words, and the stores'


def describe(error: BaseException) -> str:
    """Format an error: a user's mistake in a few lines, anything else with its traceback."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"Error: the disk is full ({error}).\nThe last checkpoint is intact: make space, then "
            "run the same command to resume."
        )
    if isinstance(error, UserError) or (isinstance(error, OSError) and error.filename):
        return f"Error: {error}"
    return "".join(traceback.format_exception(error)).rstrip()


@contextmanager
def exit_on_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        print(describe(error), file=sys.stderr, flush=True)
        raise SystemExit(1) from error


@contextmanager
def joined(cfg: RunConfig, folder: Path) -> Iterator[World]:
    """Join the run's process group, whether Dora, torchrun or SLURM started this process."""
    spec = get_distrib_spec()
    if spec.world_size == 1 and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        raise UserError(
            "srun started several tasks of `dora run`, and each would train alone in one folder.\n"
            "Use `dora launch` or `dora grid`, or one task of `dora run -d`."
        )
    if spec.world_size > 1 and ":" in cfg.device:
        raise UserError(f"device={cfg.device} would put every process on one GPU. Use device=cuda.")
    device = pick_device(cfg.device, spec.local_rank)
    _set_up_torch(cfg, device)
    with logging_to(None, logging.INFO if spec.rank == 0 else logging.ERROR):
        if spec.world_size == 1:
            yield World(device)
            return
        with _naming_the_timeout(cfg.parallel.timeout_s):
            world = _connect(spec, device, timedelta(seconds=cfg.parallel.timeout_s))
        with _ending_together(world, folder), _naming_the_timeout(cfg.parallel.timeout_s):
            yield world
            world.gather(None)
        dist.destroy_process_group()


def setting_in_words(cfg: RunConfig, world: World) -> str:
    """Describe the device, the precision, the attention kernel and the layout, for the log."""
    on_gpu = world.device.type == "cuda"
    kernel = cfg.kernels.attention if on_gpu else "default"  # a CPU has no choice
    detail = (
        torch.cuda.get_device_name(world.device)
        if on_gpu
        else f"{torch.get_num_threads()} thread(s)"
    )
    precision = "bfloat16 autocast" if cfg.autocast else "float32"
    return (
        f"Device: {world.device} ({detail}); "
        f"precision: {precision}{' with TF32' * (on_gpu and cfg.tf32)}; "
        f"attention kernel: {kernel}{_KERNEL_NOTES.get(kernel, '')}; "
        f"layout: {layout_in_words(cfg, world.size)}"
    )


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _set_up_torch(cfg: RunConfig, device: torch.device) -> None:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # texts are read one at a time
    threads = cfg.num_threads
    if threads is None and "OMP_NUM_THREADS" not in os.environ:
        allowed = min(cores(), int(os.environ.get("SLURM_CPUS_PER_TASK", cores())))
        threads = min(
            torch.get_num_threads(), allowed // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        )
    if threads is not None:
        torch.set_num_threads(max(threads, 1))
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = cfg.tf32
    elif cfg.compile:
        # Otherwise compiled backward passes add up their threads' parts in any order.
        torch.use_deterministic_algorithms(True)
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


def _set_rendezvous() -> None:
    """Set Dora's variables. Its port could be one that Linux has lent to any other connection."""
    given = "MASTER_PORT" in os.environ
    set_distrib_env()
    if not given:
        os.environ["MASTER_PORT"] = str(_PORTS[int(os.environ["MASTER_PORT"]) % len(_PORTS)])


def _connect(spec: DistribSpec, device: torch.device, timeout: timedelta) -> World:
    if spec.source == "submitit" and spec.num_nodes == 1:
        os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    if os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost"):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    if RENDEZVOUS in os.environ:
        method = f"file://{os.environ[RENDEZVOUS]}"
    else:
        _set_rendezvous()
        method = "env://"
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    # A later group, such as a device mesh's, takes these and not the first group's time-out.
    c10d: Any = dist.distributed_c10d
    c10d.default_pg_timeout = c10d.default_pg_nccl_timeout = timeout
    dist.init_process_group(backend, method, timeout, world_size=spec.world_size, rank=spec.rank)
    control, storage = (dist.new_group(backend="gloo") for _ in range(2))
    return World(device, spec.rank, spec.world_size, control, storage)


@contextmanager
def _naming_the_timeout(timeout_s: float) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not _TIMED_OUT.search(reason := str(error).strip().partition("\n")[0]):
            raise
        raise UserError(
            f"Timed out waiting for the other ranks, with parallel.timeout_s={timeout_s:g}: "
            f"{reason}\nIf one is only slow, raise that. If the nodes cannot reach each other, "
            "set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME."
        ) from None


@contextmanager
def _ending_together(world: World, folder: Path) -> Iterator[None]:
    """End all ranks when one fails, by leaving its error in a folder that rank 0's thread watches.

    Rank 0 itself may be stuck in a collective, and would otherwise never print it. Once rank 0 is
    gone, the launcher ends the rest.
    """

    def make_mailbox() -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=".failures-", dir=folder))

    mailbox, over, only_one = world.on_main(make_mailbox), threading.Event(), threading.Lock()

    def die(message: str) -> NoReturn:
        only_one.acquire()
        with suppress(OSError):
            print(message, file=sys.stderr, flush=True)
            with (folder / f"solver.log.{world.rank}").open("a", encoding="utf-8") as log:
                print(message, file=log)
        if world.is_main:
            shutil.rmtree(mailbox, ignore_errors=True)
        os._exit(1)  # a normal exit would wait for threads that wait for other ranks

    def watch() -> None:
        while not over.wait(_POLL_S):
            for report in sorted(mailbox.glob("*.txt"), key=os.path.getmtime):
                die(f"Rank {report.stem} failed.\n{report.read_text('utf-8')}")

    if world.is_main:
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except Exception as error:
        message = describe(error)
        if not world.is_main:
            with suppress(OSError):
                report = mailbox / f"{world.rank}.partial"
                report.write_text(message, "utf-8")
                report = report.rename(report.with_suffix(".txt"))
                patience = time.monotonic() + _LINGER_S
                while report.exists() and time.monotonic() < patience:
                    time.sleep(_POLL_S)
        die(message)
    finally:
        over.set()
        if world.is_main:
            shutil.rmtree(mailbox, ignore_errors=True)
