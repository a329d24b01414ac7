"""Runs started as child processes: the ranks of `dora run -d`, and the jobs of a local grid."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import FrameType
from typing import NoReturn

import torch
from dora.main import DecoratedMain

from ..base.devices import why_no_gpu
from ..base.errors import UserError
from ..engine.interrupts import SIGNALS
from .processes import RENDEZVOUS

Child = subprocess.Popen[bytes]
POLL_S = 0.1
_LAUNCHER = "STILLHOUSE_LAUNCHER"  # the id of the process that started this one
_GRACE_S = 3  # for the other ranks to report a failure before they are killed


def start_run(arguments: Sequence[str], env: Mapping[str, str], log: Path | None) -> Child:
    """Start `dora run` with these arguments, writing to `log` or else to our own output."""
    with log.open("ab") if log else nullcontext() as output:
        return subprocess.Popen(
            [sys.executable, "-m", "dora", "-P", "stillhouse", "run", *arguments],
            env=os.environ | dict(env) | {_LAUNCHER: str(os.getpid())},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )


def stop_with_launcher() -> None:
    """In a child of `start_run`, stop as on TERM once the launcher is gone, however it died."""

    def watch(launcher: int) -> None:
        while os.getppid() == launcher:
            time.sleep(POLL_S)
        os.kill(os.getpid(), signal.SIGTERM)

    if launcher := os.environ.pop(_LAUNCHER, None):
        threading.Thread(target=watch, args=(int(launcher),), daemon=True).start()


@contextmanager
def supervising() -> Iterator[tuple[list[Child], list[int]]]:
    """Supervise child processes, so that none outlives the block.

    Yields a list for the children and one of signals received. A signal asks each child to save and
    stop. A second Ctrl-C kills them.
    """
    children: list[Child] = []
    received: list[int] = []

    def pass_on(number: int, frame: FrameType | None) -> None:
        impatient = number == signal.SIGINT and number in received
        received.append(number)
        for child in children:  # TERM, since a terminal gives them the Ctrl-C as well
            child.send_signal(signal.SIGKILL if impatient else signal.SIGTERM)

    former = {number: signal.signal(number, pass_on) for number in SIGNALS}
    try:
        yield children, received
    finally:
        for child in children:
            child.kill()
            child.wait()
        for number, handler in former.items():
            signal.signal(number, handler)


def start_ranks(main: DecoratedMain, argv: Sequence[str], count: int | None = None) -> NoReturn:
    """Run `dora run -d`. Dora's version ignores TERM, and returns before its workers save."""
    stop_with_launcher()
    count = count or torch.cuda.device_count()
    if count < 1:
        raise UserError(
            f"`dora run -d` found no GPU: {why_no_gpu()}.\n"
            "For N processes on the CPU, add --ddp_workers N."
        )
    folder = main.get_xp(argv).folder
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, supervising() as (ranks, received):
        env = {"WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count)}
        env |= {"MASTER_ADDR": "127.0.0.1", RENDEZVOUS: f"{scratch}/rendezvous"}
        for rank in range(count):
            log = folder / f"worker_{rank}.log" if rank else None
            ranks.append(start_run(["--", *argv], env | {"RANK": str(rank)}, log))
        while None in (codes := [rank.poll() for rank in ranks]) and not any(codes):
            time.sleep(POLL_S)
        patience = time.monotonic() + _GRACE_S
        while any(rank.poll() is None for rank in ranks) and time.monotonic() < patience:
            time.sleep(POLL_S)
    for rank, code in enumerate(codes):
        if code and code < 0 and not received:
            print(
                f"Error: rank {rank} was killed by {signal.Signals(-code).name}.", file=sys.stderr
            )
        elif code == 1 and rank and codes[0] is None:
            print(f"Error: rank {rank} failed; see {folder}/worker_{rank}.log", file=sys.stderr)
    sys.exit(next((code if code > 0 else 128 - code for code in codes if code), 0))
