"""Turns waveforms and captions into an audio language model's inputs, with frozen models."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base.condition import Condition
from ..base.rng import send
from ..data.audio.damage import DamageLog, reason_for
from ..data.audio.files import decoding_errors
from ..data.audio.sidecars import SoundInfo
from ..data.batch import Rows
from ..data.cache import DiskCache
from ..data.conditions import of_texts
from ..models.audio.chroma import chroma_hop, pitch_classes
from ..models.audio.codec import Codec
from ..models.encoders import Encoders
from ..models.musicgen.network import AudioLM, LMConfig
from ..models.musicgen.tokens import TokenSampler
from .coding import encoded, encoded_recording

_TEXT_MULTIPLE = 8  # so that a compiled model meets few shapes
_PIECE_S = 60  # in which a long recording is encoded


@dataclass(frozen=True)
class AudioLMPreprocessor:
    config: LMConfig
    codec: Codec
    encoders: Encoders
    token_cache: DiskCache | None = None
    text_cache: DiskCache | None = None
    _uncached: DamageLog = field(
        default_factory=lambda: DamageLog("recording(s) are damaged in places, and go uncached"),
        init=False,
    )

    def frames(self, seconds: float) -> int:
        return max(math.ceil(round(seconds * self.codec.sample_rate) / self.codec.hop), 1)

    def inputs(self, rows: Rows) -> Rows:
        """Encode a batch into codes [B, K, frames] and conditions.

        Past a clip's end, the codes are the special token.
        """
        wavs, infos, hop = rows.x, cast("list[SoundInfo]", rows.cond), self.codec.hop
        shape = (len(wavs), self.config.codebooks, -(-wavs.shape[2] // hop))
        codes = torch.full(shape, self.config.cardinality, device=self.encoders.device)
        clips, whole = [wav[:, : info.n_frames] for wav, info in zip(wavs, infos, strict=True)], []
        for row, (clip, info) in enumerate(zip(clips, infos, strict=True)):
            if self.token_cache and not info.mixed:
                own = self._cached(self.token_cache, info, clip)
            elif clip.shape[1] < wavs.shape[2]:  # alone, so that no padding changes its codes
                own = self.encode(clip[None])[0]
            else:
                whole.append(row)
                continue
            codes[row, :, : own.shape[1]] = send(own, codes.device)
        for row, own in zip(whole, self.encode(wavs[whole]), strict=True):
            codes[row] = own
        text = self.text([info.description for info in infos], [not i.reworded for i in infos])
        return Rows(codes, self.with_melody(text, self.pitches(clips)))

    def encode(self, wav: Tensor) -> Tensor:
        return encoded(self.codec, wav, self.config.codebooks)

    def text(self, captions: Sequence[str | None], keep: Sequence[bool] = ()) -> Condition:
        """Encode captions; a missing one is all zeros. Those to `keep` go through the cache."""

        def from_encoder(caption: str) -> Tensor:
            return self.encoders.embed_one(caption)["text"][0]

        def embedded(row: int, caption: str | None) -> Tensor:
            if not (caption and caption.strip()):
                return torch.zeros(1, self.config.text_width)
            if self.text_cache and keep and keep[row]:
                return self.text_cache.get(caption, lambda: from_encoder(caption))
            return from_encoder(caption)

        cond = of_texts(embedded(*each) for each in enumerate(captions))
        spare = -cond["text"].shape[1] % _TEXT_MULTIPLE
        cond = cond.map(lambda x: F.pad(x, (*(0, 0) * (x.ndim - 2), 0, spare)))
        return cond.to(self.encoders.device)

    def pitches(self, clips: Sequence[Tensor]) -> list[Tensor]:
        """The pitch classes of each clip, or none for a model without melodies."""
        wanted = clips if self.config.melody_frames else ()
        return [pitch_classes(clip, self.codec.sample_rate) for clip in wanted]

    def with_melody(self, cond: Condition, pitches: Sequence[Tensor], start: int = 0) -> Condition:
        """Add `melody` [B, melody_frames], from the codec's frame `start`. A short one repeats."""
        if not self.config.melody_frames:
            return cond
        first = round(start * self.codec.hop / chroma_hop(self.codec.sample_rate))
        places = first + torch.arange(self.config.melody_frames)
        tunes = torch.stack([own.cpu()[places % len(own)] for own in pitches])
        return cond.replace(melody=send(tunes, self.encoders.device))

    def sample(
        self,
        model: AudioLM,
        sampler: TokenSampler,
        captions: Sequence[str | None],
        melodies: Sequence[Tensor],
        uniform: Tensor,
        prompt: Tensor | None = None,
    ) -> Tensor:
        """Sample codes shaped like `uniform`. `melodies` are waveforms; an empty one is none."""
        text, pitches = self.text(captions), self.pitches(melodies)
        return sampler(
            model,
            lambda start: self.with_melody(text, pitches, start),
            uniform[..., :0].long() if prompt is None else prompt,
            uniform,
            self.frames(sampler.window_s),
        )

    def _cached(self, cache: DiskCache, info: SoundInfo, clip: Tensor) -> Tensor:
        """A clip's codes, cut at the nearest frame from those of its whole recording.

        If the recording is damaged elsewhere, the clip is encoded alone.
        """
        recording, first = info.meta, int(info.seek_time * self.codec.frame_rate + 0.5)
        key, count = recording.identity(), -(-info.n_frames // self.codec.hop)

        def whole() -> Tensor:
            codes, _ = encoded_recording(self.codec, recording, self.config.codebooks, _PIECE_S)
            return codes.T.int()

        if recording.path not in self._uncached.reasons:
            try:
                if (codes := cache.get(key, whole, slice(first, first + count)).T).numel():
                    return codes
            except decoding_errors() as error:
                self._uncached.add({recording.path: reason_for(error, recording)})
        return self.encode(clip[None])[0]
