"""Inference with a model of speech."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor

from ..base.errors import UserError
from ..base.schema import Positive, parse
from ..cards.saved import SavedModel
from ..data.rows import tidy
from ..data.speech.documents import Speller
from ..models.tts.backbones import load_tokenizer
from ..sampling.durations import chunks_of, weight_of
from .audio import load_audio_model, load_codec
from .calls import MAX_DURATION_S, Seeds, changed, keys_of, number, pass_size
from .coding import encoded
from .sounds import Sounds, for_each
from .speaker import Line, Speaker, SpeechSampler

LONGEST_VOICE_S = 60

Texts = str | Sequence[str | None] | None


class SpeechPipeline:
    BATCH_SIZE = 8

    def __init__(self, saved: SavedModel, device: torch.device, dtype: torch.dtype) -> None:
        if not saved.codec:
            raise UserError(
                f"{saved.reference} was trained on tokens alone. To hear it, name their codec in "
                "its card, as in `codec: {reference: //pretrained/HUB_ID_OR_FOLDER}`."
            )
        self.card, self.device = saved.card, device
        self.model = load_audio_model(saved, device, dtype)
        self._codec = load_codec(saved.codec, device)
        c, codec = self.model.config, self._codec
        if codec.cardinality != c.cardinality or codec.num_codebooks < c.codebooks:
            raise UserError(
                f"{saved.reference} needs a codec with {c.codebooks} codebooks of {c.cardinality}."
            )
        self.sample_rate, self.channels = codec.sample_rate, codec.channels
        spell = Speller(
            load_tokenizer(saved.card.tokenizer, c.token_ids), c.token_ids, c.conventions
        )
        self._speaker = Speaker(
            self.model, spell, parse(SpeechSampler, saved.card.sampler, "sampler."), codec
        )

    @torch.no_grad()
    def generate(
        self,
        prompts: str | Sequence[str],
        seed: int | Seeds = 0,
        steps: int | None = None,
        guidance: float | None = None,
        *,
        voice: Sounds | None = None,
        voice_text: Texts = None,
        language: Texts = None,
        instruct: Texts = None,
        speed: float | None = None,
        duration: float | None = None,
        temperature: float | None = None,
    ) -> list[Tensor]:
        """Generate a clip [C, T] for each text. No clip depends on the other texts."""
        texts = [prompts] if isinstance(prompts, str) else prompts
        if (
            not isinstance(texts, Sequence)
            or not texts
            or not all(isinstance(t, str) and t.strip() for t in texts)
        ):
            raise UserError("Give at least one text to speak, and no empty one.")
        if speed is not None and duration is not None:
            raise UserError("Give a speed or a duration, and not both.")
        sampler = changed(
            self._speaker.sampler, steps=steps, guidance=guidance, temperature=temperature
        )
        speaker, texts = replace(self._speaker, sampler=sampler), list(map(tidy, texts))
        voices = for_each(
            voice, "voice", len(texts), self.sample_rate, self.channels, LONGEST_VOICE_S
        )
        given = {"voice_text": voice_text, "language": language, "instruct": instruct}
        columns = (_for_each(value, name, len(texts)) for name, value in given.items())
        scripts, gains, conventions = [], [], speaker.conventions
        rows = zip(texts, keys_of(texts, seed), voices, *columns, strict=True)
        for text, key, wav, said, tongue, style in rows:
            codes, gain = self._voice(wav, said)
            said = conventions.voice_text(said) if said else ""
            tongue = tongue and self._language(tongue)
            gains.append(gain)
            frames = self._frames(speaker.frames(text, codes, said), speed, duration)
            scripts.append(self._script(Line(text, key, frames, tongue, style, codes, said)))
        size = pass_size(seed, self.BATCH_SIZE)
        batches = (scripts[start : start + size] for start in range(0, len(scripts), size))
        spoken = (chunks for batch in batches for chunks in _spoken(speaker, batch))
        return [
            conventions.joined(chunks, self.sample_rate, gain, exact=duration is not None)
            for chunks, gain in zip(spoken, gains, strict=True)
        ]

    def _language(self, given: str) -> str:
        return self._speaker.conventions.language(given, self.card.languages)

    def _frames(self, natural: float, speed: float | None, duration: float | None) -> int:
        rate = self._codec.frame_rate
        frames = natural if speed is None else natural / parse(Positive, number(speed), "speed")
        if duration is not None:
            frames = rate * parse(Positive, number(duration), "duration")
        if frames > MAX_DURATION_S * rate:
            raise UserError(
                f"The speech would last {frames / rate:.0f} s, and the limit is {MAX_DURATION_S} s."
            )
        whole = self._speaker.conventions.rounded if duration is None else round
        return max(whole(frames), 1)

    def _voice(self, wav: Tensor, said: str | None) -> tuple[np.ndarray | None, float | None]:
        """Encode a voice. With it comes the gain by which it was levelled."""
        if bool(wav.numel()) != bool(said):
            raise UserError("A voice needs both its audio and voice_text, which is what it says.")
        if not said:
            return None, None
        wav, gain = (conventions := self._speaker.conventions).voice(wav, self.sample_rate)
        wav = conventions.whole_frames(wav, self._codec.hop)
        return encoded(self._codec, wav[None], self.model.config.codebooks)[0].cpu().numpy(), gain

    def _script(self, line: Line) -> list[Line]:
        """Split a long line into chunks, which share out its frames."""
        sampler, seconds = self._speaker.sampler, line.frames / self._codec.frame_rate
        if seconds <= sampler.longest_s:
            return [line]
        chunks = chunks_of(line.text, weight_of(line.text) * sampler.chunk_s / seconds + 1e-6)
        ends = list(accumulate(map(weight_of, chunks), initial=0.0))
        edges = pairwise(round(line.frames * end / ends[-1]) for end in ends)
        lines = [
            replace(line, text=chunk, key=(line.key, n), frames=max(stop - start, 1))
            for n, (chunk, (start, stop)) in enumerate(zip(chunks, edges, strict=True))
        ]
        if (
            max(each.frames for each in lines)
            > 2 * max(sampler.longest_s, sampler.chunk_s) * self._codec.frame_rate
        ):
            raise UserError(f"{seconds:.0f} s is far too long for the text {line.text[:40]!r}.")
        return lines


def _spoken(speaker: Speaker, scripts: list[list[Line]]) -> list[list[Tensor]]:
    """Speak each script's chunks. With no voice, the first chunk voices the rest."""
    said: list[list[np.ndarray]] = [[] for _ in scripts]
    for turn in range(max(map(len, scripts))):
        rows = [row for row, script in enumerate(scripts) if turn < len(script)]
        lines = [scripts[row][turn] for row in rows]
        for place, row in enumerate(rows):
            if turn and lines[place].voice is None:
                lines[place] = replace(
                    lines[place], voice=said[row][0], voice_text=scripts[row][0].text
                )
        for row, codes in zip(rows, speaker.codes(lines), strict=True):
            said[row].append(codes)
    return [list(map(speaker.decode, chunks)) for chunks in said]


def _for_each(value: Texts, what: str, count: int) -> list[str | None]:
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count or not all(each is None or isinstance(each, str) for each in values):
        raise UserError(f"{what} must be one text, or one for each of the {count} prompts.")
    return [tidy(str(each)) if each else None for each in values]
