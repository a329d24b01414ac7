"""Time and peak memory of `stillhouse prepare`, at a usual size and at ten times that."""

import argparse
import os
import resource
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image

_CAP_BYTES = 3 << 30  # of data, in each command
_RATE = 16_000


def _prepare(kind, source, out):
    """Run the command under the cap. Returns its CPU time and its peak memory, as a text."""
    command = [Path(sys.executable).with_name("stillhouse"), "prepare", kind, source, out]
    child = subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (_CAP_BYTES, _CAP_BYTES)),
    )
    _, status, usage = os.wait4(child.pid, 0)
    failed = ", **failed**" * bool(status)
    return f"{usage.ru_utime + usage.ru_stime:.0f} s, {usage.ru_maxrss / 1000:,.0f} MB{failed}"


def albums(source, scale):
    """`audio`: 1,000 folders, each with 10 recordings and a table"""
    soundfile.write(first := source / ".first.wav", np.ones(_RATE // 4) / 2, _RATE)
    sound = first.read_bytes()
    for album in range(1000 * scale):
        (folder := source / f"album {album}").mkdir()
        for track in range(10):
            (folder / f"{track}.wav").write_bytes(sound)
        rows = (f"{track}.wav,track {track} of album {album}\n" for track in range(10))
        (folder / "metadata.csv").write_text("file_name,text\n" + "".join(rows))
    return "audio"


def _silence(source, hours):
    size = hours * 3600 * _RATE * 2
    form = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, _RATE, 2 * _RATE, 2, 16)
    with (source / "long.wav").open("wb") as file:
        file.write(struct.pack("<4sI4s", b"RIFF", size + 36, b"WAVE") + form)
        file.write(struct.pack("<4sI", b"data", size))
        file.truncate(size + 44)


def long_recording(source, scale):
    """`audio`: a WAV file of one hour"""
    _silence(source, scale)
    return "audio"


def _pictures(source, numbers):
    for number in numbers:
        Image.new("RGB", (128, 128), (number % 256, 0, 0)).save(source / f"{number}.jpg")
        (source / f"{number}.txt").write_text(f"picture {number}")


def pictures(source, scale):
    """`images`: 10,000 small pictures with sidecars"""
    _pictures(source, range(10_000 * scale))
    return "images"


def added_pictures(source, scale):
    """The same again, with 100 more"""
    _prepare(pictures(source, scale), source, source.with_name("out"))
    _pictures(source, range(-100, 0))
    return "images"


CASES = {each.__name__: each for each in (albums, long_recording, pictures, added_pictures)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.preparing", description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(CASES))
    print("| Source | CPU time and peak | At ten times |\n|---|---|---|")
    for case in map(CASES.__getitem__, parser.parse_args().names or CASES):
        cells = []
        for scale in (1, 10):
            with tempfile.TemporaryDirectory() as scratch:
                (source := Path(scratch, "source")).mkdir()
                cells.append(_prepare(case(source, scale), source, source.with_name("out")))
        print(f"| {case.__doc__} | {' | '.join(cells)} |", flush=True)
