"""Stores each clip's first frame in a shard, encoded as an image-to-video model takes it."""

from collections.abc import Callable

from torch import Tensor

from ..base.first_frame import FirstFrame
from ..data.prepared_videos import first_frame_key
from ..models.encoders import Encoders
from ..pipelines.first_frames import encode_first_frames
from .shards import Pixels


def with_first_frames(
    pack: Callable[[Pixels], dict[str, Tensor]], way: FirstFrame, encoders: Encoders, rows: Pixels
) -> dict[str, Tensor]:
    """Pack a shard's clips, and beside them their first frames."""
    tensors = {}

    def noted() -> Pixels:
        for row, (file, clip) in enumerate(rows):
            frames, first = encoders.latent_shape(clip.shape)[1], clip[None, :, 0] * (2 / 255) - 1
            for name, tensor in encode_first_frames(way, encoders, first, frames).items():
                tensors[first_frame_key(row, name)] = tensor[0].cpu().contiguous()
            yield file, clip

    return pack(noted()) | tensors
