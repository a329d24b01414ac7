"""Commands as real processes."""

import functools
import multiprocessing
import multiprocessing.forkserver
import os
import runpy
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

DORA = [sys.executable, "-m", "dora", "-P", "stillhouse"]
STILLHOUSE = [str(Path(sys.executable).with_name("stillhouse"))]

_FORKS = multiprocessing.get_context("forkserver")


@functools.cache
def _start_fork_server():
    """Importing takes far longer than a short run, so commands fork from a server that has."""
    env = {k: v for k, v in os.environ.items() if not k.startswith("STILLHOUSE_")}
    tests = Path(__file__).parent
    env["PYTHONPATH"] = f"{tests}{os.pathsep}{tests.parent}"
    _FORKS.set_forkserver_preload(["preload"])
    with mock.patch.dict(os.environ, env, clear=True):
        multiprocessing.forkserver.ensure_running()


class _ForkingPopen(subprocess.Popen):
    """Makes a forked command fork its own `dora` commands too: its ranks, or a grid's jobs."""

    def __new__(cls, command, *arguments, **options):
        if command[: len(DORA)] == DORA:
            return _ForkedChild(command, **options)
        return super().__new__(cls)


class _ForkedChild:
    """A forked `dora` command, with the part of `Popen` that our launchers use."""

    def __init__(self, command, env, stdin, stdout, stderr):
        def run():
            for number in (signal.SIGTERM, signal.SIGUSR2):
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for stream, file in ((1, stdout), (2, stderr)):
                os.dup2(file.fileno() if file else stream, stream)
            _run(command, env)

        self._child = multiprocessing.get_context("fork").Process(target=run)
        self._child.start()
        self.pid, self.kill, self.wait = self._child.pid, self._child.kill, self._child.join

    def poll(self):
        return self._child.exitcode

    returncode = property(poll)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


def _become(command, log, cwd, env):
    os.setsid()
    os.chdir(cwd)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    subprocess.Popen = _ForkingPopen
    _run(command, env)


def _run(command, env):
    """Run a command in this process, as a new interpreter would."""
    os.environ.clear()
    os.environ.update(env)
    for folder in filter(None, env.get("PYTHONPATH", "").split(os.pathsep)):
        if (custom := Path(folder, "sitecustomize.py")).exists():
            exec(custom.read_text(), {})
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

    With `fresh`, it and all that it starts are new interpreters, as they would be for a user.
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
            _start_fork_server()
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
