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
