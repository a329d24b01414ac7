"""Kills runs at random moments, and compares what they end with to an undisturbed run.

python tests/soak.py --kills 200
"""

import argparse
import os
import random
import signal
import tempfile
import time
from pathlib import Path
from unittest import mock

from commands import DORA, Process
from sounds import write_beeps
from support import (
    SHORT,
    SHORT_AUDIO,
    SMALL_CODEC,
    assert_same_run,
    folder_of,
    logged,
    parent_of,
    solver_arguments,
    sound_arguments,
    sound_data,
    video_teacher_arguments,
)
from toys import write_text_encoder

from stillhouse.base.layout import saved_steps
from stillhouse.config.solvers import SOLVERS

_SPARE_UPDATES = 25  # after the last kill's stretch, so that the run cannot end before it


def kill_and_compare(argv, kills, scratch, rng, stretch=12):
    """Returns how many kills left a checkpoint half written. Raises if any number differs."""
    total = stretch * kills + _SPARE_UPDATES
    argv = [*argv, f"optim.max_updates={total}", "optim.epochs=null"]
    folders, mid_save = {}, 0
    scratch.mkdir(parents=True, exist_ok=True)
    for name, count, saves in [("undisturbed", 0, []), ("killed", kills, ["checkpoint.every=3"])]:
        command = [*DORA, "run", *argv, *saves]
        with mock.patch.dict(os.environ, STILLHOUSE_DIR=str(scratch / name)):
            run = folders[name] = folder_of(*argv)
            for number in range(count):
                process = Process(command, scratch / "log")
                try:
                    # Each kill has a stretch of the run to itself, so that all of them land.
                    step = number * stretch + rng.randint(1, stretch)
                    aim(process, run, step, rng.random() < 0.4)
                    time.sleep(rng.uniform(0, 0.04))
                finally:
                    process.kill()
                assert process.poll() == -signal.SIGKILL, process.output
                mid_save += saving(run)
            process = Process(command, scratch / "log")
            try:
                assert "damaged" not in process.succeed()
            finally:
                process.kill()
    assert_same_run(folders["killed"], folders["undisturbed"])
    assert saved_steps(folders["killed"])[-1] == total
    return mid_save


def saving(run):
    return any((run / "checkpoints").glob(".*.partial"))


def aim(process, run, step, at_a_save):
    process.until(lambda: "updates/s" in process.output and len(logged(run)) >= step)
    if at_a_save:
        process.until(lambda: saving(run))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        os.environ["STILLHOUSE_DIR"] = name
        text_encoder = write_text_encoder(scratch / "text encoder")
        video = video_teacher_arguments(text_encoder)
        codec = ["solver=compression", *SHORT_AUDIO, *SMALL_CODEC]
        parents = {}
        for kind, argv in {"teacher": SHORT, "video_teacher": video, "codec": codec}.items():
            Process([*DORA, "run", *argv], scratch / "log").succeed()
            parents[kind] = folder_of(*argv)
        parents["lm_parts"] = parents["codec"], text_encoder
        cases = {name: solver_arguments(name, parents[parent_of(name)]) for name in SOLVERS}
        beeps = write_beeps(scratch / "beeps")
        cases["flow on sounds"] = sound_arguments(parents["codec"], text_encoder, beeps)
        Process([*DORA, "run", *cases["flow on sounds"]], scratch / "log").succeed()
        teacher = f"teacher={folder_of(*cases['flow on sounds'])}"
        cases["dmd on sounds"] = ["solver=dmd", *sound_data(beeps), teacher]
        slow = {  # to start
            "flow with loader workers": [*cases["flow"], "dataset.num_workers=2"],
            "dmd compiled, on two threads": [*cases["dmd"], "compile=true", "num_threads=2"],
        }
        rare = options.kills // 25
        common, spare = divmod(options.kills - len(slow) * rare, len(cases))
        counts = [common + (n < spare) for n in range(len(cases))] + [rare] * len(slow)
        for number, (name, kills) in enumerate(zip(cases | slow, counts, strict=True)):
            mid_save = kill_and_compare((cases | slow)[name], kills, scratch / str(number), rng)
            print(f"{name}: {kills} kills, {mid_save} mid-save: identical", flush=True)


if __name__ == "__main__":
    main()
