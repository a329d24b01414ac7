"""Runs `stillhouse sample` in this process, and reads the folders that it writes."""

import json
from pathlib import Path

import av
import numpy as np
import soundfile
from PIL import Image

from stillhouse.cli import app


def sample(*argv):
    app(["sample", *map(str, argv)], standalone_mode=False)


def rows_of(folder):
    return [json.loads(line) for line in Path(folder, "samples.jsonl").read_text().splitlines()]


def values_of(path):
    """A file's pixels, samples or coordinates, scaled so that its precision is about 1."""
    if (suffix := Path(path).suffix) == ".png":
        return np.asarray(Image.open(path), dtype=float)
    if suffix == ".wav":
        return soundfile.read(path, dtype="int16")[0].astype(float)
    if suffix == ".npy":
        return np.load(path) * 1e4
    with av.open(str(path)) as clip:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in clip.decode(video=0)]) / 16


def samples_in(folder):
    return {(r["prompt"], r["seed"]): values_of(Path(folder, r["file"])) for r in rows_of(folder)}


def alike(a, b):
    """Whether two samples differ by rounding at most."""
    return a.shape == b.shape and np.abs(a - b).max() <= 1


def state_of(folder):
    """Each file's content, and for samples, the inode, which changes if one is written again."""
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {p: (p.read_bytes(), p.suffix == ".png" and p.stat().st_ino) for p in paths}
