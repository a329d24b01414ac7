from functools import partial

import pytest
import torch
from clips import SIZE, write_clips

from stillhouse.cards.toys import toys
from stillhouse.cli.prepare import VideoOptions, write_videos
from stillhouse.data.sources.media import Choices


@pytest.fixture(scope="session")
def wan(shared):
    """The folder of a tiny Wan pipeline."""

    def write(folder):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            toys()["toy-wan"]().save_pretrained(folder)

    return shared("tiny wan (Übung)", write)


@pytest.fixture(scope="session")
def clips(shared):
    return shared("my clips", write_clips)


@pytest.fixture(scope="session")
def prepared(shared, wan, clips):
    frames, height, width = SIZE
    options = VideoOptions(height, width, frames, None, "blurry", None)

    def write(out):
        write_videos(clips, out, None, False, Choices(), f"//pretrained/{wan}", "cpu", options)

    return shared("видео", write)


@pytest.fixture(scope="session")
def release(shared):
    """`release(kind)` is the folder of `toy-KIND`, with a VAE that shows what its latents hold."""

    def write(kind, folder):
        with torch.random.fork_rng(), torch.no_grad():
            torch.manual_seed(0)
            pipe = toys()[f"toy-{kind}"]()
            for name, parameter in pipe.vae.named_parameters():
                parameter.mul_(0.1 if name.endswith("bias") else 1)
            pipe.save_pretrained(folder)

    return lambda kind: shared(f"tiny {kind}", partial(write, kind))


@pytest.fixture(scope="session")
def encoded(shared, release, clips):
    """`encoded(kind)` is the clips, prepared for that release: 5 frames of 32x64."""

    def write(kind, out):
        options = VideoOptions(32, 64, 5, None, None, None)
        write_videos(clips, out, None, False, Choices(), str(release(kind)), "cpu", options)

    return lambda kind: shared(f"clips for {kind}", partial(write, kind))
