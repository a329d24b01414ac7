"""Real signals to real processes. `soak.py` does the same many more times."""

import atexit
import os
import random
import resource
import shutil
import signal
import subprocess
from contextlib import closing

import pytest
from commands import DORA
from soak import kill_and_compare
from support import assert_close_losses, assert_same_run, folder_of, logged, solver_arguments, train

from stillhouse.base.errors import UserError
from stillhouse.base.layout import saved_steps, step_folder
from stillhouse.data.batch import Dataset
from stillhouse.engine.stream import Stream
from stillhouse.engine.world import World


@pytest.mark.slow_except(args=["dmd"])
def test_random_kills_change_nothing(args, tmp_path):
    rng = random.Random(3)  # which aims at the first epoch, at its end, and at a save
    kill_and_compare(args, 3, tmp_path / "soak", rng, stretch=5)


@pytest.mark.slow
def test_ctrl_c_saves_with_loader_workers_which_change_nothing(image_args, finished, start):
    image_args = [*image_args, "optim.epochs=5"]
    run, process = folder_of(*image_args), start(*DORA, "run", *image_args, "dataset.num_workers=1")
    process.until(lambda: len(logged(run)) >= 3)
    process.signal_all(signal.SIGINT)  # as a terminal does
    assert process.wait() == 130 and "Traceback" not in process.output, process.output
    assert saved_steps(run)[-1] == len(logged(run)) < 50
    assert_same_run(train(*image_args, "dataset.num_workers=2"), finished(*image_args))


@pytest.mark.slow
def test_a_compiled_run_matches_an_eager_one_and_resumes_exactly(
    teacher, finished, start, tmp_path
):
    eager = [*solver_arguments("dmd", teacher), "dmd.guidance=1", "dmd.gan.weight=0"]
    args, student = [*eager, "compile=true", "num_threads=2"], finished(*eager)
    assert "recompile" not in start(*DORA, "run", *args).succeed()
    run = folder_of(*args)
    assert_close_losses(run, student, rtol=1e-3)
    assert logged(run) != logged(student)  # so it did compile
    undisturbed = shutil.copytree(run, tmp_path / "undisturbed")
    shutil.rmtree(step_folder(run, 20))
    start(*DORA, "run", *args).succeed()
    assert_same_run(run, undisturbed)


class Unreadable(Dataset):
    def __len__(self):
        return 4

    def read(self, indices):
        raise OSError("the disk went away")


@pytest.mark.slow
def test_no_worker_outlives_a_stream_that_failed():
    stream = Stream(Unreadable(), 2, 0, World(), num_workers=1)
    with pytest.raises(OSError, match="went away") as error:
        next(stream)
    (worker,) = stream._loader._workers
    stream.close()
    worker.join(60)
    assert error.tb and not worker.is_alive()


class AbortsAtExit(Unreadable):
    def read(self, indices):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        atexit.register(os.abort)
        # Its child holds its pipes open, so the trainer hears of the abort while it waits.
        atexit.register(subprocess.Popen, ["sleep", "2"], close_fds=False)
        raise UserError("a bad row")


@pytest.mark.slow
def test_a_worker_that_aborts_as_it_exits_hides_no_error():
    stream = Stream(AbortsAtExit(), 2, 0, World(), num_workers=1)
    with pytest.raises(UserError, match="a bad row"), closing(stream):
        next(stream)
