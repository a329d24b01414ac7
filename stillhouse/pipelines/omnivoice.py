"""The conventions of OmniVoice's checkpoints: lengths, languages, voices and finished clips."""

import unicodedata
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base.errors import UserError
from ..base.extras import need
from ..data.audio.silence import shortened
from .speech_conventions import Conventions

_CATEGORIES = {"M": 0.0, "N": 3.5, "P": 0.5, "S": 0.5, "Z": 0.2}
_INDIC = "DEVANAGARI BENGALI GURMUKHI GUJARATI ORIYA TAMIL TELUGU KANNADA MALAYALAM SINHALA"
_SCRIPTS = {  # by the start of a character's Unicode name
    **dict.fromkeys(["CJK", "ETHIOPIC", "YI"], 3.0),
    "HANGUL": 2.5,
    **dict.fromkeys(["HIRAGANA", "KATAKANA"], 2.2),
    **dict.fromkeys([*_INDIC.split(), "KHMER", "MYANMAR"], 1.8),
    **dict.fromkeys(["THAI", "LAO", "ARABIC", "HEBREW"], 1.5),
}
_SHORT_FRAMES = 50
_FADE_S = 0.1  # and as much silence, between chunks and at both ends
_CLIP_SILENCES_S = (0.5, 0.1, 0.1)


class OmniVoiceConventions(Conventions):
    voice_silences_s = (0.2, 0.1, 0.2)

    def weight_of(self, text: str) -> float:
        def weight(character: str) -> float:
            script = unicodedata.name(character, "?").replace("-", " ").split()[0]
            return _CATEGORIES.get(unicodedata.category(character)[0], _SCRIPTS.get(script, 1.0))

        return sum(map(weight, text)) or 1.0

    def frames(self, estimate: float) -> float:
        """Lengthen a short text's estimate, along a cube root."""
        return max(estimate, float(_SHORT_FRAMES * (estimate / _SHORT_FRAMES) ** (1 / 3)))

    def rounded(self, frames: float) -> int:
        return int(frames)

    def language(self, given: str, known: Sequence[str] | None) -> str:
        """The shortest ISO 639 code for a code or an English name. An id in `known` stays."""
        if given in (known or ()):  # from the data of a fine-tune
            return given
        library = need("iso639")
        spellings = [(given, "name"), (given.lower(), ("pt1", "pt3")), (given.title(), "name")]
        for text, kinds in spellings[len(given) < 3 :]:  # two letters are a code, as in "En"
            if library.is_language(text, kinds):
                return str(library.Lang(text).pt1 or library.Lang(text).pt3)
        raise UserError(
            f"Unknown language {given!r}. Give its ISO 639 code or its name, such as en or English."
        )

    def whole_frames(self, wav: Tensor, hop: int) -> Tensor:
        return wav[:, : max(wav.shape[1] // hop, 1) * hop]

    def voice_text(self, text: str) -> str:
        return text if unicodedata.category(text[-1]).startswith("P") else f"{text}."

    def joined(self, chunks: list[Tensor], rate: int, gain: float | None, exact: bool) -> Tensor:
        """Fade between chunks, shorten the silences, set the level, and fade and pad both ends."""
        if exact:
            return super().joined(chunks, rate, gain, exact)
        fade, last = round(_FADE_S * rate), len(chunks) - 1
        parts = [
            F.pad(_faded(chunk, fade * (n > 0), fade * (n < last)), (0, fade * (n < last)))
            for n, chunk in enumerate(chunks)
        ]
        wav = shortened(torch.cat(parts, dim=1), rate, *_CLIP_SILENCES_S)
        if wav.numel():
            wav = wav / (gain or 2 * wav.abs().max())
        return F.pad(_faded(wav, fade, fade), (fade, fade))


def _faded(wav: Tensor, rising: int, falling: int) -> Tensor:
    """Fade in and out over so many samples."""
    places = torch.arange(1, wav.shape[1] + 1, device=wav.device)
    return wav * torch.minimum(places / max(rising, 1), places.flip(0) / max(falling, 1)).clamp_max(
        1
    )
