"""Clips come out in SDR BT.709, or are refused with a reason."""

import av
import numpy as np
import pytest
from clips import clock, write_clip
from PIL import Image

from stillhouse.data.video_files import read_clip
from stillhouse.pipelines.movies import write_mp4

BT601, BT709, BT2020 = (0.299, 0.114), (0.2126, 0.0722), (0.2627, 0.0593)  # of red and blue in luma
TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])
ORANGE = np.array([200, 100, 50])
ORANGE_IN_BT2020 = TO_BT2020 @ (ORANGE / 255) ** 2.4
WIDE = {"colorspace": 9, "color_primaries": 9}


@pytest.fixture
def flat(tmp_path):
    def write(signal, weights, size=(32, 32), bits=8, **tags):
        """A lossless frame of one R'G'B' colour."""
        (r, g, b), (kr, kb) = np.broadcast_to(signal, 3), weights
        y = kr * r + (1 - kr - kb) * g + kb * b
        values = np.array([y, (b - y) / (2 - 2 * kb), (r - y) / (2 - 2 * kr)])
        gain, black = (255, 0) if tags.get("color_range") == 2 else (np.array([219, 224, 224]), 16)
        codes = ((values * gain + [black, 128, 128]) * 2 ** (bits - 8)).round()
        form, kind = ("yuv420p", np.uint8) if bits == 8 else ("yuv420p10le", np.uint16)
        with av.open(str(path := tmp_path / "a.mp4"), "w") as container:
            stream = container.add_stream("libx264", 8, {"qp": "0", "preset": "ultrafast"})
            stream.width, stream.height, stream.pix_fmt = *size, form
            for key, value in tags.items():
                setattr(stream.codec_context, key, value)
            frame = av.VideoFrame(*size, form)
            for plane, code in zip(frame.planes, codes, strict=True):
                plane.update(np.full(plane.buffer_size // kind().itemsize, code, kind))
            container.mux([*stream.encode(frame), *stream.encode()])
        return path

    return write


def colour(path, tone_mapped=False):
    clip = read_clip(path, 1, 8, (8, 8), False)
    assert clip.tone_mapped == tone_mapped
    return clip.pixels[:, 0, 4, 4].numpy().astype(int)


def pq(nits):
    y = (np.asarray(nits) / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * y) / (1 + 18.6875 * y)) ** 78.84375


def hlg(nits):
    light = np.broadcast_to(nits, 3) / 1000
    scene = light * max(light @ [0.2627, 0.678, 0.0593], 1e-9) ** (-0.2 / 1.2)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, (3 * scene) ** 0.5, upper)


@pytest.mark.parametrize(
    ("weights", "settings"),
    [
        (BT709, {"size": (1280, 720)}),
        (BT709, {"size": (720, 1280), "bits": 10}),
        (BT601, {"size": (720, 576)}),
        (BT601, {"size": (480, 640)}),
        (BT601, {"size": (1280, 720), "colorspace": 6}),
        (BT709, {"colorspace": 1}),
        (BT709, {"colorspace": 1, "color_range": 2}),
        (BT709, {"size": (1280, 720), "color_range": 2}),
        (BT709, {"colorspace": 1, "color_range": 2, "bits": 10}),
    ],
)
def test_the_matrix_is_the_tagged_one_or_goes_by_size(flat, weights, settings):
    assert colour(flat(ORANGE / 255, weights, **settings)) == pytest.approx(ORANGE, abs=2)


@pytest.mark.parametrize("tags", [WIDE, {"colorspace": 9}, {"color_primaries": 9}])
def test_wide_primaries_are_converted(flat, tags):
    path = flat(ORANGE_IN_BT2020 ** (1 / 2.4), BT2020, bits=10, color_trc=14, **tags)
    assert colour(path) == pytest.approx(ORANGE, abs=1)


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize(("transfer", "encode", "white"), [(16, pq, 0.58), (18, hlg, 0.75)])
def test_hdr_is_tone_mapped(flat, bits, transfer, encode, white):
    def shown(signal):
        return colour(flat(signal, BT2020, bits=bits, color_trc=transfer, **WIDE), True)

    assert shown(white) == pytest.approx([244] * 3, abs=2) and not shown(0).any()
    assert shown(encode(1000)).min() >= 253
    assert shown(encode(203 * ORANGE_IN_BT2020)) == pytest.approx(ORANGE, abs=4)
    assert shown(encode(1000 * ORANGE_IN_BT2020)) == pytest.approx(ORANGE * 1.26, abs=5)


def test_hdr_that_cannot_be_mapped_is_named(flat, tmp_path):
    with pytest.raises(ValueError, match="HDR"):
        colour(flat(0.5, BT2020, bits=10, color_trc=16, color_primaries=9, colorspace=14))
    path = flat(0.5, BT709, bits=10, color_range=2)
    head, _, rest = path.read_bytes().rpartition(b"avc1")
    path.write_bytes(head + b"dva1" + rest)
    with pytest.raises(ValueError, match="Dolby Vision HDR"):
        colour(path)


@pytest.mark.parametrize("size", [(32, 32), (1280, 720)])
def test_our_own_videos_keep_their_colours(tmp_path, size):
    write_mp4([Image.new("RGB", size, tuple(ORANGE))], path := tmp_path / "a.mp4", 8)
    assert colour(path) == pytest.approx(ORANGE, abs=3)
    with av.open(str(path)) as container:
        frame = next(container.decode(video=0))
    assert (frame.colorspace, frame.color_primaries, frame.color_trc) == (1, 1, 1)


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_what_is_cropped_and_trimmed_is_told(tmp_path, suffix):
    path = write_clip(tmp_path / f"a.{suffix}", clock(16, 2, (16, 64)), rotation=90)
    clip = read_clip(path, 6, 8, (16, 8), False)
    assert (clip.cropped, clip.trimmed_s) == pytest.approx((0.5, 1.25), abs=0.002)
    assert read_clip(path, 16, 8, (8, 8), True)[2:4] == pytest.approx((0, 0), abs=0.002)
    assert read_clip(path, 32, 8, (8, 8), True).trimmed_s == 0


def test_huge_frames_are_refused(flat, monkeypatch):
    monkeypatch.setattr("stillhouse.data.video_files.MAX_PIXELS", 1000)
    with pytest.raises(ValueError, match="megapixels"):
        colour(flat(0, BT709))
