"""Pretrained transformers models that embed an audio clip, a window at a time."""

import functools
from typing import Any, Protocol

import torch
from torch import Tensor

from ..data.audio.files import converted

_SHORTEST_S = 0.15  # of a last window; a clip's only one always counts
_TEXT_TOKENS = 77


class Embedder(Protocol):
    name: str

    def __call__(self, wav: Tensor, sample_rate: int) -> Tensor:
        """Embed a clip [C, T] as float64 [N, D] on the CPU."""


class Pretrained:
    """An embedder whose pretrained model stays on the CPU until it is first used."""

    window_s: float

    def __init__(self, name: str, extractor: Any, model: Any, device: torch.device) -> None:
        self.name, self.extractor, self.device = name, extractor, device
        self.model = model.float().requires_grad_(False).eval()
        self._heard = functools.lru_cache(maxsize=64)(self._hear)  # for the controls' references

    def __call__(self, wav: Tensor, sample_rate: int) -> Tensor:
        mono = converted(wav.float(), sample_rate, self.extractor.sampling_rate, 1)[0]
        first, *later = mono.split(round(self.window_s * self.extractor.sampling_rate))
        least = round(_SHORTEST_S * self.extractor.sampling_rate)
        first = torch.nn.functional.pad(first, (0, max(least - len(first), 0)))
        windows = [first, *(window for window in later if len(window) > least)]
        return torch.cat([self._heard(window.numpy().tobytes()) for window in windows])

    def _hear(self, samples: bytes) -> Tensor:
        window = torch.frombuffer(bytearray(samples), dtype=torch.float32)
        rate = self.extractor.sampling_rate
        inputs = self.extractor(window.numpy(), sampling_rate=rate, return_tensors="pt")
        with torch.autocast(self.device.type, enabled=False):
            self.model.to(self.device)
            return self.rows(inputs.to(self.device), len(window) / rate).double().cpu()

    def rows(self, inputs: Any, seconds: float) -> Tensor:
        raise NotImplementedError


class WhisperFrames(Pretrained):
    """Embeds audio as Whisper's 50 encoder frames a second, without those of the padding."""

    window_s = 30

    def rows(self, inputs: Any, seconds: float) -> Tensor:
        frames: Tensor = self.model(inputs.input_features).last_hidden_state[0]
        return frames[: max(round(len(frames) * seconds / self.window_s), 1)]


class Clap(Pretrained):
    """CLAP's embedding of every 10 seconds. Given more, its extractor would crop at random."""

    window_s = 10

    def __init__(
        self, name: str, extractor: Any, model: Any, device: torch.device, tokenizer: Any
    ) -> None:
        super().__init__(name, extractor, model, device)
        self.tokenizer = tokenizer

    def rows(self, inputs: Any, seconds: float) -> Tensor:
        row: Tensor = self.model.get_audio_features(**inputs).pooler_output
        return row

    def text(self, caption: str) -> Tensor:
        """Embed a caption as [D]."""
        tokens = self.tokenizer(
            caption, truncation=True, max_length=_TEXT_TOKENS, return_tensors="pt"
        )
        with torch.autocast(self.device.type, enabled=False):
            self.model.to(self.device)
            row: Tensor = self.model.get_text_features(**tokens.to(self.device)).pooler_output[0]
        return row.double().cpu()


class Classifier(Pretrained):
    """The logits of an Audio Spectrogram Transformer, for each window that it can hold."""

    @functools.cached_property
    def window_s(self) -> float:  # type: ignore[override]
        return min(10.0, float(self.extractor.max_length) / 100)

    def rows(self, inputs: Any, seconds: float) -> Tensor:
        logits: Tensor = self.model(**inputs).logits
        return logits
