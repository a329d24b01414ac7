"""Real video files, written with PyAV."""

from fractions import Fraction

import av
import numpy as np

SIZE = (21, 32, 48)  # frames, height and width: 6 x 4 x 6 latents


def write_clip(path, frames, fps=16, rotation=0, codec="libx264", aspect=1):
    """`frames` is uint8 [T, H, W, 3]. A player turns it by `rotation` degrees, anticlockwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, Fraction(fps).limit_denominator(1001))
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], "yuv420p"
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        stream.options = {"crf": "4"}
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    return path


def read_mp4(path):
    """Floats in [-1, 1], [3, T, H, W], and the rate."""
    with av.open(str(path)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        rate = float(container.streams.video[0].average_rate)
    return np.stack(frames).transpose(3, 0, 1, 2) / 127.5 - 1, rate


def clock(fps, seconds=2.0, size=(40, 64)):
    """A grey that tells the time: 100 levels a second."""
    levels = (np.arange(round(fps * seconds)) / fps * 100).round().astype(np.uint8)
    return np.tile(levels[:, None, None, None], (1, *size, 3))


def write_clips(folder, count=6):
    """A bar that crosses the picture, at mixed rates and sizes, each with a caption beside it."""
    for i in range(count):
        fps, (height, width) = (16, 24, 29.97)[i % 3], ((40, 64), (64, 48))[i % 2]
        frames = clock(fps, 1.5 + i / 10, (height, width))
        for t, frame in enumerate(frames):
            frame[:, (2 * t) % width :][:, :8, i % 3] = 255
        write_clip(folder / f"clip {i}.mp4", frames, fps)
        (folder / f"clip {i}.txt").write_text(f"a {('red', 'green', 'blue')[i % 3]} bar{'!' * i}")
    return folder
