"""How a model of speech measures a text, takes a voice and a language, and joins its chunks."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..base.errors import UserError, unknown
from ..data.audio.silence import shortened
from ..sampling.durations import weight_of

_LEAST_RMS = 0.1


class Conventions:
    """The conventions of the models that Stillhouse trains from nothing or from a text model."""

    voice_silences_s = (0.2, 0.03, 0.03)  # the longest pause, lead and tail

    def weight_of(self, text: str) -> float:
        return weight_of(text)

    def frames(self, estimate: float) -> float:
        """Correct a length that is in proportion to a text's weight."""
        return estimate

    def rounded(self, frames: float) -> int:
        """Make an estimated length a whole number of frames."""
        return round(frames)

    def language(self, given: str, known: Sequence[str] | None) -> str:
        """The id of a language. `known` is None for a card that does not list its languages."""
        if known is None or given in known:
            return given
        if not known:
            raise UserError(
                f"This model was trained with no language ids, so it does not know the language "
                f"{given!r}. Leave it out."
            )
        raise unknown("language", given, known)

    def voice(self, wav: Tensor, rate: int) -> tuple[Tensor, float]:
        """Trim a voice's silences, and raise its level if it is quiet. Returns that gain too."""
        if not (wav := shortened(wav, rate, *self.voice_silences_s)).numel():
            raise UserError("The voice is silent. Give a recording of a few seconds of speech.")
        gain = min(_LEAST_RMS / float(wav.square().mean().sqrt()), 1 / float(wav.abs().max()))
        return wav * (gain := max(gain, 1.0)), gain

    def whole_frames(self, wav: Tensor, hop: int) -> Tensor:
        """The part of a voice that is encoded."""
        return wav

    def voice_text(self, text: str) -> str:
        return text

    def joined(self, chunks: list[Tensor], rate: int, gain: float | None, exact: bool) -> Tensor:
        """Make one clip of decoded chunks, at the level that their voice had before its `gain`.

        An `exact` clip has been asked for by its duration.
        """
        return torch.cat(chunks, dim=1) / (gain or 1)
