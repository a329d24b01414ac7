"""Inference with a language model of music or sounds."""

from collections import defaultdict
from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor

from ..base.errors import UserError
from ..base.rng import Rng
from ..base.schema import Positive, parse
from ..cards.saved import SavedModel
from ..models.audio.chroma import chroma_hop
from ..models.audio.stereo import ChannelsApart
from ..models.encoders import Encoders
from ..models.musicgen.tokens import TokenSampler
from .audio import load_audio_model, load_codec
from .calls import MAX_DURATION_S, Seeds, changed, keys_of, number, pass_size
from .coding import decoded
from .lm_preprocessor import AudioLMPreprocessor
from .sizes import is_count
from .sounds import Sounds, for_each

_CHROMA_MARGIN = 4  # frames, which is the width of one frame's window
_LONGEST_PROMPT_S = 600  # it is encoded and decoded whole
_EXTENSION = 0.6  # of a window, that follows an audio prompt at the least


class LMPipeline:
    BATCH_SIZE = 16

    def __init__(self, saved: SavedModel, device: torch.device, dtype: torch.dtype) -> None:
        if not (saved.codec and saved.card.encoders):
            raise UserError(f"The card of {saved.reference} must name its codec and its encoders.")
        self.card, self.device = saved.card, device
        self.model = load_audio_model(saved, device, dtype)
        codec = load_codec(saved.codec, device)
        codec = ChannelsApart(codec) if self.model.config.interleaved else codec
        self.sample_rate, self.channels = codec.sample_rate, codec.channels
        self._preprocessor = AudioLMPreprocessor(
            self.model.config, codec, Encoders(saved.card.encoders, device)
        )
        self._sampler = parse(TokenSampler, saved.card.sampler, "sampler.")

    @torch.no_grad()
    def generate(
        self,
        prompts: str | Sequence[str] | int,
        seed: int | Seeds = 0,
        steps: None = None,
        guidance: float | None = None,
        *,
        duration: float | None = None,
        melody: Sounds | None = None,
        audio_prompt: Sounds | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
    ) -> list[Tensor]:
        """Generate a clip [C, T] for each caption, or given a count, that many uncaptioned.

        A clip depends on the seed, its own inputs, and how often its caption came before.
        `duration` is in seconds, and includes the audio prompt.
        """
        if steps is not None:
            raise UserError("This model takes a step for each frame. Set duration, and not steps.")
        if melody is not None and not self.model.config.melody_frames:
            raise UserError("This model takes no melody. Train one with model.melody=true.")
        sampler = changed(
            self._sampler, guidance=guidance, temperature=temperature, top_k=top_k, top_p=top_p
        )
        captions, preprocessor = _captions(prompts), self._preprocessor
        form = (len(captions), self.sample_rate, self.channels)
        beginnings = for_each(audio_prompt, "audio_prompt", *form, _LONGEST_PROMPT_S)
        longest_s = self._duration(duration, max(x.shape[1] for x in beginnings) / self.sample_rate)
        melodies = for_each(melody, "melody", *form, self._heard_s(longest_s), cut=True)
        rngs = [Rng(*key, rows=range(1), device=self.device) for key in keys_of(captions, seed)]
        alike = defaultdict(list)
        for row, beginning in enumerate(beginnings):
            alike[beginning.shape[1]].append(row)
        clips, size = {}, pass_size(seed, self.BATCH_SIZE)
        for given_length, group in alike.items():
            seconds = self._duration(duration, given_length / self.sample_rate)
            shape = (preprocessor.frames(seconds), self.model.config.codebooks)
            known = (
                given_length // preprocessor.codec.hop
            )  # a last part of a frame would end in silence
            for start in range(0, len(group), size):
                rows = group[start : start + size]
                codes = preprocessor.sample(
                    *(self.model, sampler, [captions[row] for row in rows]),
                    [melodies[row] for row in rows],
                    torch.cat([rngs[row].uniform(*shape).mT for row in rows]),
                    torch.cat(
                        [preprocessor.encode(beginnings[row][None])[..., :known] for row in rows]
                    ),
                )
                for row, own in zip(rows, codes, strict=True):
                    clips[row] = decoded(preprocessor.codec, own)[
                        :, : max(round(seconds * self.sample_rate), 1)
                    ]
        return [clips[row] for row in range(len(captions))]

    def _heard_s(self, duration_s: float) -> float:
        """How much of a melody can bear on a clip: up to the end of the last window's chroma."""
        frames = (self.model.config.melody_frames or 0) + _CHROMA_MARGIN
        return duration_s + float(frames * chroma_hop(self.sample_rate) / self.sample_rate)

    def _duration(self, wanted: float | None, given_s: float) -> float:
        window_s = self._sampler.window_s
        if wanted is None:
            return max(window_s, given_s + _EXTENSION * window_s)
        seconds: float = parse(Positive, number(wanted), "duration")
        if not given_s < seconds <= MAX_DURATION_S:
            raise UserError(
                f"duration={seconds:g} must be at most {MAX_DURATION_S} s"
                + f", and above the audio prompt's {given_s:.2f} s, which it includes"
                * (given_s > 0)
                + "."
            )
        return seconds


def _captions(prompts: str | Sequence[str] | int) -> list[str]:
    if isinstance(prompts, int | Integral):
        captions = [""] * int(prompts) if is_count(prompts) else []
    else:
        given = [prompts] if isinstance(prompts, str) or prompts is None else prompts
        captions = [str(each or "") for each in given]
    if not captions:
        raise UserError("There is nothing to generate. Give at least one prompt.")
    return captions
