"""Commands as real processes."""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

DORA = [sys.executable, "-m", "dora", "-P", "stillhouse"]
STILLHOUSE = [str(Path(sys.executable).with_name("stillhouse"))]

# Importing takes far longer than a short run, so our commands fork from a server that has done it.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["stillhouse.launch.main", "torch._dynamo", "diffusers.pipelines.wan.pipeline_wan"]
)


def _become(command, log, cwd, env):
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    try:
        if command[0] == STILLHOUSE[0]:
            sys.argv = command
            runpy.run_path(command[0], run_name="__main__")
        else:
            sys.argv = command[2:]
            runpy.run_module("dora", run_name="__main__")
    except Exception:  # as the interpreter would end
        sys.excepthook(*sys.exc_info())
        sys.exit(1)


class Process:
    """A command in a session of its own, so that all it starts can be ended with it.

    With `fresh`, it starts a new interpreter, as it would for a user.
    """

    def __init__(self, command, log, cwd=".", env=None, fresh=False):
        command, env, self.log = list(map(str, command)), os.environ | (env or {}), Path(log)
        self.log.write_bytes(b"")
        if fresh or (command[: len(DORA)] != DORA and command[:1] != STILLHOUSE):
            with self.log.open("ab") as output:
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                child = subprocess.Popen(
                    command, cwd=cwd, env=env, start_new_session=True, **streams
                )
            self.pid, self.poll = child.pid, child.poll
        else:
            child = _FORKS.Process(target=_become, args=(command, self.log, cwd, env))
            child.start()
            self.pid, self.poll = child.pid, lambda: child.exitcode
            wait_until(lambda: self.poll() is not None or os.getpgid(self.pid) == self.pid)

    @property
    def output(self):
        return self.log.read_text()

    def wait(self):
        wait_until(lambda: self.poll() is not None)
        return self.poll()

    def succeed(self):
        assert self.wait() == 0, self.output
        return self.output

    def until(self, condition):
        def met():
            alive = self.poll() is None
            found = condition()
            assert found or alive, self.output
            return found

        wait_until(met)

    def signal_all(self, number):
        os.killpg(self.pid, number)

    def kill(self):
        with suppress(ProcessLookupError, PermissionError):
            self.signal_all(signal.SIGKILL)
        self.wait()


def wait_until(condition, patience_s=600, every_s=0.01):
    deadline = time.monotonic() + patience_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(every_s)
