"""Pictures and clips of mixed shapes, and short runs on them."""

import numpy as np
from clips import clock, write_clip
from PIL import Image

from stillhouse.cli import app

# Heights and widths. In batches of 4: one bucket with a remainder, and two that fill none.
PICTURES = [(30, 50)] * 7 + [(40, 40)] * 3 + [(90, 30)]
CLIPS = [((24, 40), 1.5)] * 5 + [((24, 40), 0.75)] * 3 + [((32, 32), 0.75)] * 2  # and seconds
BRIEF = [
    *("device=cpu", "dataset.batch_size=4", "optim.max_updates=8", "optim.updates_per_epoch=4"),
    *("recipe=none", "optim.lr=3e-3", "logging.every=1", "dataset.generate.num_samples=4"),
    "generate.every=null",
]


def command(*words):
    app([str(word) for word in words], standalone_mode=False)


def write_pictures(folder, sizes=PICTURES):
    folder.mkdir(parents=True, exist_ok=True)
    for i, size in enumerate(sizes):
        grain = np.random.default_rng(i).integers(0, 30, (*size, 3)) + 18 * i
        Image.fromarray(grain.astype(np.uint8)).save(folder / f"{i:02d}.png")
        (folder / f"{i:02d}.txt").write_text(f"picture {i}")
    return folder


def write_clips(folder):
    for i, (size, seconds) in enumerate(CLIPS):
        write_clip(folder / f"{i}.mp4", clock(8, seconds, size) + 5 * i, 8)
        (folder / f"{i}.txt").write_text(f"clip {i}")
    return folder
