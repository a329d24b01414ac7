import pytest
import torch
from clips import SIZE, write_clips

from stillhouse.cards.toys import toys
from stillhouse.cli.prepare import VideoOptions, write_videos


@pytest.fixture(scope="session")
def wan(tmp_path_factory):
    """The folder of a tiny Wan pipeline."""
    folder = tmp_path_factory.mktemp("hub") / "tiny wan (Übung)"
    with torch.random.fork_rng():
        torch.manual_seed(0)
        toys()["toy-wan"]().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    return write_clips(tmp_path_factory.mktemp("clips") / "my clips")


@pytest.fixture(scope="session")
def prepared(tmp_path_factory, wan, clips):
    out, (frames, height, width) = tmp_path_factory.mktemp("prepared") / "видео", SIZE
    options = VideoOptions(height, width, frames, None, "blurry", None)
    write_videos(clips, out, None, False, None, f"//pretrained/{wan}", "cpu", options)
    return out
