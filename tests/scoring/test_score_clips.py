import numpy as np
import pytest
import torch
from clips import write_clip
from PIL import Image
from scipy.ndimage import median_filter
from scorers import score, warned, write_clip_model, write_dinov2, write_listing
from sklearn.datasets import load_sample_image

from stillhouse.cli import app
from stillhouse.data.moving_digits import MovingDigits
from stillhouse.metrics.clips import clip_features, flicker, motion
from stillhouse.metrics.distances import frechet_distance

PHOTO = Image.fromarray(load_sample_image("china.jpg")).reduce(2)
NO_FRAMES = ("--features", "none")


def pan(seed, fps=8, seconds=1, size=(32, 32)):
    """A camera that crosses a photo at 12 pixels a second, as uint8 [T, H, W, 3]."""
    rng = np.random.default_rng(seed)
    start, angle = rng.uniform((60, 70), (220, 120)), rng.uniform(0, 2 * np.pi)
    times = np.arange(round(fps * seconds))[:, None] / fps
    corners = start + 12 * times * (np.cos(angle), np.sin(angle))
    return np.stack([PHOTO.resize(size, box=(x, y, x + 32, y + 32)) for x, y in corners])


def saved(folder, clips, fps=8):
    for n, frames in enumerate(clips):
        write_clip(folder / f"{n}.mp4", frames, fps)
    return folder


@pytest.fixture(scope="module")
def real(shared):
    return shared("pans", lambda folder: saved(folder, map(pan, range(12))))


def test_motion_and_flicker_have_their_closed_forms():
    def grey(*levels):
        return torch.tensor(levels).view(1, 1, -1, 1, 1).expand(1, 3, -1, 9, 20)

    fade, blink = grey(-1.0, -0.5, 0, 0.5, 1), grey(-1.0, 1, -1, 1)
    assert (float(motion(fade)), float(flicker(fade))) == pytest.approx((0.25, 0), abs=1e-6)
    assert (float(motion(blink)), float(flicker(blink))) == pytest.approx((1, 1))
    x = torch.rand(1, 3, 6, 64, 64) * 2 - 1
    residual = (x.numpy() - median_filter(x.numpy(), (1, 1, 3, 1, 1)))[:, :, 1:-1]
    assert float(flicker(x)) == pytest.approx(np.abs(residual).mean() / 2, rel=1e-4)


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (3, 2, 5, 90), (16, 3, 4, 4), (3, 9, 70, 130)])
def test_features_take_any_shape_and_ignore_the_rest_of_the_batch(shape):
    clips = torch.rand(3, *shape) * 2 - 1
    features = clip_features(clips)
    assert features.shape == (3, 46) and features.isfinite().all()
    torch.testing.assert_close(clip_features(clips[1:2]), features[1:2], atol=1e-4, rtol=0)


def test_features_see_freezing_shuffling_and_direction():
    data = MovingDigits()
    real, fresh = data.read(torch.randperm(len(data))[:96].tolist()).x.chunk(2)

    def distance(clips, others=real):
        return frechet_distance(clip_features(clips), clip_features(others))

    honest = distance(fresh)
    assert distance(fresh[:, :, :1].expand_as(fresh)) > 10 * honest
    assert distance(torch.stack([clip[:, torch.randperm(6)] for clip in fresh])) > 10 * honest
    one_way = data.read(list(range(0, 24 * 32, 24))).x
    first, second = one_way.chunk(2)
    assert distance(first.flip(2), second) > 10 * distance(first, second)


def test_frozen_and_shuffled_clips_score_badly(real, tmp_path):
    clips, rng = [pan(seed) for seed in range(100, 112)], np.random.default_rng(0)
    kinds = {
        "honest": clips,
        "frozen": [frames[:1].repeat(8, axis=0) for frames in clips],
        "shuffled": [rng.permutation(frames) for frames in clips],
    }
    honest, frozen, shuffled = (
        score(saved(tmp_path / name, each), real, *NO_FRAMES) for name, each in kinds.items()
    )
    assert min(frozen["fd"], shuffled["fd"]) > 5 * honest["fd"]
    assert frozen["recall"] == shuffled["recall"] == 0 and honest["recall"] > 0.7
    assert honest["motion"] == pytest.approx(honest["real_motion"], rel=0.3)
    assert frozen["motion"] < 0.02 * honest["motion"]
    assert shuffled["flicker"] > 2 * honest["flicker"]
    assert warned(honest, "Too few samples for fd")


def test_rates_sizes_lengths_and_formats_hardly_change_a_score(real, tmp_path):
    forms = [(24, "a/{}.MOV"), (16, "{}.mkv"), (40, "b/c/{}.MP4"), (8, "{}.avi")]
    for seed in range(12):
        fps, name = forms[seed % 4]
        frames = pan(seed, fps, 1, (32 + 16 * (seed % 2),) * 2)
        frames = np.tile(frames, (1 + seed % 3 // 2, 1, 1, 1))  # some play twice
        write_clip(tmp_path / "mixed" / name.format(seed), frames, fps)
    (tmp_path / "mixed" / "broken.mp4").write_text("no clip")
    report = score(tmp_path / "mixed", real, *NO_FRAMES)
    assert (report["fps"], report["samples"], list(report["unreadable"])) == (8, 12, ["broken.mp4"])
    assert report["motion"] == pytest.approx(report["real_motion"], rel=0.1)
    assert report["fd"] < 0.05
    slower = score(real, real, "--fps", 4, *NO_FRAMES)  # whose cache is another
    assert slower["real_motion"] == slower["motion"] > 1.2 * report["real_motion"]


def test_animated_gifs_are_clips(real, tmp_path):
    (folder := tmp_path / "gifs").mkdir()
    for seed in range(3):
        first, *rest = map(Image.fromarray, pan(seed, fps=10))
        first.save(folder / f"{seed}.GIF", save_all=True, append_images=rest, duration=100)
    report = score(folder, real, *NO_FRAMES)
    assert (report["kind"], report["samples"]) == ("clips", 3) and report["motion"] > 0.01
    assert "precision" in report["left_out"]


@pytest.mark.slow
def test_prepared_clips_score_as_their_files_do_with_every_model(real, shared, tmp_path):
    words = ["prepare", "videos", real, tmp_path / "prepared", "--frames", 8, "--fps", 8]
    app(list(map(str, words)), standalone_mode=False)
    fake = saved(tmp_path / "fake", map(pan, range(50, 54)))
    write_listing(fake, [{"file": f"{n}.mp4", "prompt": "a pan" * n, "seed": n} for n in range(4)])
    models = ["--features", shared("tiny dinov2", write_dinov2)]
    models += ["--clip-model", shared("tiny clip", write_clip_model)]
    prepared, loose = (score(fake, each, *models) for each in (tmp_path / "prepared", real))
    for name in ("fd", "fd_frames", "real_motion", "real_flicker", "clip_score"):
        assert prepared[name] == pytest.approx(loose[name], rel=0.03)
    assert loose["fd_frames"] > 0 and loose["counts"] == {"clip_score": 3}
