"""A lock that allows one writer for each run. The system frees it however its holder dies."""

import fcntl
import logging
import os
import socket
import time
from pathlib import Path

from ..base.errors import UserError

logger = logging.getLogger(__name__)

_PROBE_S = 0.1


class RunLock:
    def __init__(self, run: Path) -> None:
        self.path = run / ".lock"
        self._descriptor: int | None = None

    def try_acquire(self) -> bool:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:  # perhaps for the instant of another's `is_held`
                time.sleep(_PROBE_S)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        except OSError as error:
            logger.warning("Cannot lock %s (%s): start this run only once.", self.path, error)
        self._descriptor = descriptor
        os.pwrite(
            descriptor, f"process {os.getpid()} on {socket.gethostname()}".ljust(99).encode(), 0
        )
        return True

    def is_held(self) -> bool:
        """Whether a process holds the lock now. This writes nothing."""
        try:
            with self.path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def holder(self) -> str:
        return self.path.read_text(errors="replace").strip() or "another process"

    def refusal(self) -> UserError:
        return UserError(
            f"{self.path.parent} is already being run, and is locked by {self.holder()}.\n"
            "Wait for it, or stop it first."
        )
