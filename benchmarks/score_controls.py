"""`stillhouse score` on real data, and on copies of it that are spoilt in known ways.

python -m benchmarks.score_controls [--videos FOLDER]

It needs Debian's dataset-fashion-mnist, asterisk-core-sounds-en and asterisk-core-sounds-en-wav.
Clips are cut from the MP4 files in FOLDER, and left out without it.
"""

import argparse
import contextlib
import io
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
from PIL import Image, ImageFilter

from stillhouse.base.files import visible_files
from stillhouse.cli import app
from stillhouse.data import idx
from stillhouse.data.audio import asterisk
from stillhouse.data.video_files import read_clip, read_timing
from stillhouse.pipelines.movies import write_mp4

PICTURES, CLIPS, SOUNDS = 200, 96, 40
FPS, FRAMES, SIDE = 8, 8, 64


def table(sets, write, names, *flags):
    """Write each set into a folder, and print its scores against the first."""
    for title, samples in sets.items():
        (folder := Path(write.__name__, title)).mkdir(parents=True)
        write(samples, folder)
    real, *others = (str(Path(write.__name__, title)) for title in sets)
    print("|", " | ".join(["", *(f"`{name}`" for name in names)]), "|")
    for other in others:
        with contextlib.redirect_stdout(io.StringIO()) as out:
            app(["score", other, "--against", real, "--json", *flags], standalone_mode=False)
        report = json.loads(out.getvalue())
        cells = [f"{report[name]:.3g}" if name in report else "" for name in names]
        print("|", " | ".join([Path(other).name, *cells]), "|", flush=True)


def pictures():
    def write_pictures(samples, folder):
        for n, picture in enumerate(samples):
            picture.save(folder / f"{n}.png")

    pixels = idx.read_fashion_mnist(idx.DEBIAN_FOLDER, "t10k")[: 2 * PICTURES][0][:, 0]
    both = [Image.fromarray(x) for x in ((pixels + 1) * 127.5).round().byte().numpy()]
    real, fresh = both[:PICTURES], both[PICTURES:]
    sets = {
        "real": real,
        "Other real ones": fresh,
        "Blurred": [picture.filter(ImageFilter.GaussianBlur(1)) for picture in fresh],
        "Collapsed": fresh[:10] * (PICTURES // 10),
    }
    table(sets, write_pictures, ["fd", "kid", "precision", "recall"])


def clips(sources, rng):
    def write_clips(samples, folder):
        for n, frames in enumerate(samples):
            write_mp4(frames, folder / f"{n}.mp4", FPS)

    def cut(video):
        ends = (len(video) - FRAMES + 1, SIDE, SIDE)
        start, top, left = rng.integers(ends)
        part = video[start : start + FRAMES, top : top + SIDE, left : left + SIDE]
        return [Image.fromarray(frame) for frame in part]

    videos = [
        read_clip(path, int(read_timing(path).span_s * FPS), FPS, (2 * SIDE,) * 2, pad=False)
        .pixels.permute(1, 2, 3, 0)
        .numpy()
        for path in sources
    ]
    real, fresh = ([cut(videos[n % len(videos)]) for n in range(CLIPS)] for _ in range(2))
    sets = {
        "real": real,
        "Other real ones": fresh,
        "Blurred": [[x.filter(ImageFilter.GaussianBlur(2)) for x in clip] for clip in fresh],
        "Collapsed": fresh[:4] * (CLIPS // 4),
        "Frozen": [clip[:1] * FRAMES for clip in fresh],
        "Shuffled": [[clip[t] for t in rng.permutation(FRAMES)] for clip in fresh],
    }
    table(sets, write_clips, ["fd", "precision", "recall", "fd_frames", "motion", "flicker"])


def sounds(rng):
    def write_sounds(samples, folder):
        for name, wav, text in samples:
            soundfile.write(folder / name, wav.clip(-1, 1), 8000)
            (folder / name).with_suffix(".txt").write_text(text)

    def noisy(samples, snr_db):
        return [
            (name, wav + rng.normal(0, wav.std() / 10 ** (snr_db / 20), len(wav)), text)
            for name, wav, text in samples
        ]

    spoken = [u for u in asterisk.read_asterisk(asterisk.DEBIAN_FOLDER)[0] if 1 < u.duration < 8]
    both = [
        (f"{n}.wav", soundfile.read(spoken[n].path)[0], spoken[n].text)
        for n in rng.permutation(len(spoken))[: 2 * SOUNDS]
    ]
    real, fresh = both[:SOUNDS], both[SOUNDS:]
    sets = {
        "real": real,
        "Other real ones": fresh,
        "The others, in noise at 10 dB": noisy(fresh, 10),
        "The same, in noise at 10 dB": noisy(real, 10),
    }
    table(sets, write_sounds, ["fd", "wer", "sisnr", "stoi", "mel"], "--speaker-model", "none")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=Path)
    videos = parser.parse_args().videos
    sources = visible_files(videos.absolute(), [".mp4"]) if videos else []
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["STILLHOUSE_DIR"] = "outputs"
        if sources:
            clips(sources, np.random.default_rng(0))
        pictures()
        sounds(np.random.default_rng(0))
