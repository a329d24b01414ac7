import os

os.environ["OMP_NUM_THREADS"] = "1"  # before torch loads: test processes run side by side

import fcntl
import functools
import gc
import itertools
from unittest import mock

import pytest
import torch
from commands import DORA, Process
from hypothesis import settings
from support import (
    SHORT,
    SHORT_AUDIO,
    SMALL_CODEC,
    folder_of,
    parent_of,
    solver_arguments,
    train,
    video_teacher_arguments,
)
from toys import write_text_encoder

from stillhouse.config.solvers import SOLVERS
from stillhouse.launch.processes import RENDEZVOUS

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

for name in list(os.environ):  # nothing of the user's, or of a job that the tests run in
    if name.startswith(("SLURM_", "STILLHOUSE_", "DORA_", "WANDB_")):
        del os.environ[name]
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    """Mark as slow each case of a test that none of its `slow_except` markers names."""
    for item in items:
        named = [
            all(item.callspec.params[name] in values for name, values in marker.kwargs.items())
            for marker in item.iter_markers("slow_except")
        ]
        if named and not any(named):
            item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # what the libraries hold would make each full collection take half a second


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True)
def outputs(tmp_path, monkeypatch):
    folder = tmp_path / "outputs"
    monkeypatch.setenv("STILLHOUSE_DIR", str(folder))
    torch.manual_seed(0)
    yield folder
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def home(tmp_path, monkeypatch):
    folder = tmp_path / "my home (Übung) [1]"
    (folder / "grids").mkdir(parents=True)
    (folder / "config" / "dset").mkdir(parents=True)
    monkeypatch.setenv("STILLHOUSE_HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """`shared(name, write)` is a folder that `write(folder)` fills once, for all xdist workers.

    Tests must not change these folders.
    """
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "shared"

    def folder(name, write):
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        (locks := root / "locks").mkdir(exist_ok=True)
        with (locks / name.replace("/", " ")).open("a+") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)  # which, unlike flock, no forked process inherits
            if not os.fstat(lock.fileno()).st_size:
                write(path)
                lock.write("written")
        return path

    folder.root = root
    return folder


@pytest.fixture(scope="session")
def finished(shared):
    """Trains each config once, undisturbed. Tests must not change these folders."""

    @functools.cache
    def run(*argv):
        with mock.patch.dict(os.environ, STILLHOUSE_DIR=str(shared.root / "finished")):
            return shared(str(folder_of(*argv).relative_to(shared.root)), lambda _: train(*argv))

    return run


@pytest.fixture(scope="session")
def teacher(finished):
    return finished("solver=flow", *SHORT, "optim.updates_per_epoch=40", "optim.lr=5e-3")


@pytest.fixture(scope="session")
def student(finished, teacher):
    return finished(*solver_arguments("dmd", teacher))


@pytest.fixture(scope="session")
def text_encoder(shared):
    return shared("text encoder", write_text_encoder)


@pytest.fixture(scope="session")
def video_teacher(finished, text_encoder):
    return finished(*video_teacher_arguments(text_encoder))


@pytest.fixture(scope="session")
def codec(finished):
    return finished("solver=compression", *SHORT_AUDIO, *SMALL_CODEC)


@pytest.fixture(scope="session")
def lm_parts(codec, text_encoder):
    return codec, text_encoder


@pytest.fixture(params=sorted(SOLVERS))
def args(request):
    """A test that takes this runs for every solver."""
    return solver_arguments(request.param, request.getfixturevalue(parent_of(request.param)))


@pytest.fixture(params=["flow", "dmd"])
def image_args(request, teacher):
    """For what the engine does alike for all: a solver with one learner, and one with two."""
    return solver_arguments(request.param, teacher)


@pytest.fixture
def start(tmp_path):
    """Starts commands, and ends what is left of them after the test."""
    started, numbers = [], itertools.count()

    def launch(*command, **options):
        options.setdefault("cwd", tmp_path)
        started.append(Process(command, tmp_path / f"process_{next(numbers)}.log", **options))
        return started[-1]

    yield launch
    for process in started:
        process.kill()


@pytest.fixture
def ranks(start, tmp_path):
    """Starts the ranks of a run as `dora run -d` does, and returns them."""
    numbers = itertools.count()

    def launch(count, *argv):
        env = {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1"}
        env[RENDEZVOUS] = str(tmp_path / f"rendezvous_{next(numbers)}")
        return [start(*DORA, "run", *argv, env=env | {"RANK": str(r)}) for r in range(count)]

    return launch


@pytest.fixture
def train_on(ranks):
    def run(count, *argv):
        for rank in ranks(count, *argv):
            rank.succeed()
        return folder_of(*argv)

    return run
