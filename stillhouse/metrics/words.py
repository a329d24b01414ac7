"""The word error rate of a speech recogniser."""

import hashlib
from typing import Any

import torch

from ..base.extras import need, quiet_transformers
from .audio import NOTHING, Clip, Measure, Tally

RATE = 16_000
_WINDOW_S = 30
_TOKENS_A_SECOND = 8  # far more than anyone says


class Whisper:
    """Transcribes English with Whisper, greedily, 30 seconds at a time."""

    def __init__(self, processor: Any, model: Any, device: torch.device) -> None:
        self.processor, self.model, self.device = processor, model, device
        self._heard: dict[bytes, str] = {}

    def normalised(self, text: str) -> str:
        """Remove a text's case and punctuation, and put its numbers in one spelling."""
        return str(self.processor.tokenizer.normalize(text))

    def __call__(self, samples: Any) -> str:
        key = hashlib.sha256(samples.tobytes()).digest()
        if key not in self._heard:
            starts = range(0, len(samples), _WINDOW_S * RATE)
            parts = (self._transcribe(samples[i : i + _WINDOW_S * RATE]) for i in starts)
            self._heard[key] = " ".join(parts)
        return self._heard[key]

    def _transcribe(self, samples: Any) -> str:
        processor, model = self.processor, self.model.to(self.device)  # not while training
        features = processor(samples, sampling_rate=RATE, return_tensors="pt").input_features
        multilingual = getattr(model.generation_config, "is_multilingual", False)
        with (
            torch.autocast(model.device.type, enabled=False),
            quiet_transformers(),
        ):  # of how it calls itself
            tokens = model.generate(
                features.to(model.device),
                max_length=12 + _TOKENS_A_SECOND * (1 + len(samples) // RATE),
                **({"language": "en", "task": "transcribe"} if multilingual else {}),
            )
        return str(
            processor.decode(
                tokens[0], skip_special_tokens=True, clean_up_tokenization_spaces=False
            )
        )


class WordErrors(Measure):
    """Word error rate against the transcript, or else against a transcription of the original.

    A clip counts at most as many errors as it has words, since poor audio makes Whisper ramble.
    """

    needs_text = True

    def __init__(self, recogniser: Whisper, of_originals: bool = False) -> None:
        self.recogniser, self.of_originals = recogniser, of_originals
        self.name = "original/wer" if of_originals else "wer"
        self._compare = need("jiwer").process_words

    def tally(self, clip: Clip) -> Tally:
        (estimate, reference), hear = clip.mono(RATE), self.recogniser
        said = hear.normalised(hear(reference) if clip.text is None else clip.text)
        if not (words := len(said.split())):
            return NOTHING
        found = self._compare(
            said, hear.normalised(hear(reference if self.of_originals else estimate))
        )
        return min(found.substitutions + found.deletions + found.insertions, words), words


class ExactMatch(Measure):
    """The share of clips in which all of the transcript is heard, and nothing else."""

    name, needs_text = "exact", True

    def __init__(self, recogniser: Whisper) -> None:
        self.recogniser = recogniser

    def tally(self, clip: Clip) -> Tally:
        hear = self.recogniser
        if not (said := hear.normalised(clip.text or "").split()):
            return NOTHING
        return hear.normalised(hear(clip.mono(RATE)[0])).split() == said, 1
