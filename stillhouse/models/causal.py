"""Which frames a chunk of video attends to, and the cache of their keys and values."""

from dataclasses import dataclass
from itertools import pairwise

from torch import Tensor

from ..base.schema import Count, Natural

KV = tuple[Tensor, Tensor]  # each [B, L, heads, D]


@dataclass(frozen=True)
class Causality:
    """Chunk and window sizes, in latent frames. The window counts the sinks and current chunk."""

    chunk_size: Count = 3
    local_attn_size: int = -1  # the window; -1 sees all the past
    sink_size: Natural = 0  # the first frames, which never leave the window

    def __post_init__(self) -> None:
        least = self.sink_size + self.chunk_size
        if self.local_attn_size != -1 and self.local_attn_size < least:
            raise ValueError(
                f"causal.local_attn_size={self.local_attn_size} must be -1 or at least {least}: "
                f"it holds sink_size={self.sink_size} and chunk_size={self.chunk_size} frames."
            )
        if self.local_attn_size == -1 and self.sink_size:
            raise ValueError("causal.sink_size needs a window. Set causal.local_attn_size.")

    def chunks(self, frames: int) -> list[range]:
        """Split the frames into chunks. The first takes any remainder."""
        first = min(self.chunk_size + frames % self.chunk_size, frames)
        return [range(*ends) for ends in pairwise([0, *range(first, frames + 1, self.chunk_size)])]

    def span_of(self, chunk: range) -> tuple[int, int, int]:
        """What a chunk sees: the number of sinks, and the start and end of the latest frames.

        Those include all its own.
        """
        if self.local_attn_size == -1:
            return 0, 0, chunk.stop
        latest = max(min(chunk.stop - self.local_attn_size + self.sink_size, chunk.start), 0)
        return min(self.sink_size, latest), latest, chunk.stop

    def seen_by(self, chunk: range) -> list[int]:
        sinks, *ends = self.span_of(chunk)
        return [*range(sinks), *range(*ends)]

    def teacher_forced(self, frames: int) -> list[tuple[range, tuple[int, ...]]]:
        """Each chunk, with the frames that it sees, where a clean clip precedes the noisy one.

        A noisy chunk sees itself and the clean past. Nothing sees the last clean chunk, so the
        clean clip lacks it.
        """
        chunks = self.chunks(frames)
        ahead = chunks[-1].start
        spans = [(chunk, tuple(self.seen_by(chunk))) for chunk in chunks[:-1]]
        for chunk in chunks:
            own = range(ahead + chunk.start, ahead + chunk.stop)
            spans.append((own, (*(f for f in self.seen_by(chunk) if f < chunk.start), *own)))
        return spans


class TextCache:
    """The keys and values of one batch's texts, for passes that share those and the weights.

    A pass with gradients never reads it.
    """

    def __init__(self) -> None:
        self.text: list[KV] | None = None  # one pair for each layer


class KVCache(TextCache):
    """The keys and values of the finished frames of one batch of videos.

    Its tensors are never written to, so a pass that is recomputed for its backward finds what it
    found the first time. Keys are kept before RoPE.
    """

    def __init__(self) -> None:
        super().__init__()
        self.length = 0  # frames so far, evicted or not
        self.frames: dict[int, tuple[KV, ...]] = {}  # by number; one pair for each layer

    def commit(self, layers: list[KV], count: int, causality: Causality) -> None:
        """Add a chunk of `count` frames, and evict what the next will not see."""
        by_layer = [zip(*(t.chunk(count, dim=1) for t in kv), strict=True) for kv in layers]
        known = self.frames | dict(enumerate(zip(*by_layer, strict=True), start=self.length))
        self.length += count
        needed = causality.seen_by(range(self.length, self.length + causality.chunk_size))
        self.frames = {frame: known[frame] for frame in needed if frame in known}
