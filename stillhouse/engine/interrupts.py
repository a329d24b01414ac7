"""Turns signals and a nearing time limit into a stop that all ranks take at the same point."""

import logging
import math
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from types import FrameType
from typing import Any

from .world import World

logger = logging.getLogger(__name__)

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)
_SLACK_S = 10.0
_GRACE_S = 5.0  # for a stage to reach its next check
_POLL_S = 0.2
_RECENT = 50  # updates or validation batches


class Stopped(Exception):
    """The run was asked to stop. USR2, or the time limit, means that it should go on later."""

    def __init__(self, number: int, requeue: bool) -> None:
        super().__init__(number, requeue)
        self.number, self.requeue = number, requeue


def exit_with_parent() -> None:
    """In a loader's worker, exit as soon as the trainer is gone.

    torch's own watch misses a trainer that dies while the worker starts, and leaves a worker with a
    full pipe waiting for ever.
    """

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Interrupts:
    def __init__(self, world: World, time_left_s: float = math.inf) -> None:
        self.world = world
        self._received: set[int] = set()
        self._last_check = monotonic()
        self._deadline = monotonic() + time_left_s
        self._checks = 0
        self._gaps_s = deque([0.0], maxlen=_RECENT)
        self.longest_save_s = 0.0
        self.leave_alone: Callable[[], None] | None = None  # requeues without the other ranks

    @contextmanager
    def listening(self) -> Iterator[Mapping[signal.Signals, Any]]:
        """Take over the signals, and yield their former handlers."""
        former = {number: signal.signal(number, self._note) for number in SIGNALS}
        try:
            yield former
        finally:
            for number, handler in former.items():
                signal.signal(number, handler)

    def check(self) -> None:
        """Raise `Stopped` on every rank if any rank should stop. All ranks must call it."""
        now = monotonic()
        if self._checks > 1:  # the first update compiles, and starts the workers
            self._gaps_s.append(now - self._last_check)
        self._last_check, self._checks = now, self._checks + 1
        # Twice: one save may still be under way when the last one begins.
        late = now + 2 * (max(self._gaps_s) + self.longest_save_s) + _SLACK_S > self._deadline
        requeue = late or signal.SIGUSR2 in self._received
        number = signal.SIGUSR2 if requeue else max(self._received, default=0)
        agreed_number, agreed_requeue = self.world.maximum([int(number), int(requeue)])
        if agreed_number:
            raise Stopped(agreed_number, bool(agreed_requeue))

    @contextmanager
    def abandonable(self, saved: Callable[[], bool]) -> Iterator[None]:
        """Mark work that a requeue need not wait for, once `saved` says that training is on disk.

        One render or score can outlast SLURM's warning, so a thread of rank 0 leaves without it.
        """
        if not (self.world.is_main and (leave := self.leave_alone)):
            yield
            return
        over = threading.Event()

        def watch() -> None:
            while signal.SIGUSR2 not in self._received:
                if over.wait(_POLL_S):
                    return
                if monotonic() + _GRACE_S + _SLACK_S > self._deadline:
                    self._received.add(signal.SIGUSR2)
            over.wait(_GRACE_S)
            while not over.wait(_POLL_S):
                if saved():
                    logger.info("Stopped within a stage. The same command resumes.")
                    leave()

        (thread := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            over.set()
            thread.join()  # so that a job is never requeued twice

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in self._received:
            os._exit(128 + number)  # a second Ctrl-C; checkpoints are atomic
        self._received.add(number)
