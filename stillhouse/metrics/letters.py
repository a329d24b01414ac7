"""Reads the language of tones, and tells its voices apart, by signal analysis alone."""

import torch
from torch import Tensor

from ..base.extras import need
from ..data.audio.letters import HERTZ, LETTER_S, VOICES
from .audio import NOTHING, Clip, Measure, Tally

_AUDIBLE = 0.08  # RMS; a letter has about 0.3
_IN_TUNE_HZ = 20
_PARTIAL = 0.25  # of the letter's level; a voice's has 0.5


def read_letters(wav: Tensor, sample_rate: int) -> tuple[str, str | None]:
    """Transcribe tones, with "?" for a sound that is no letter, and name the majority voice."""
    size = round(LETTER_S * sample_rate)
    slots = wav.mean(dim=0)[: wav.shape[1] // size * size].view(-1, size).nan_to_num()
    text, voices = "", []
    for slot in slots:
        levels = torch.fft.rfft(slot * torch.hann_window(size), sample_rate).abs()  # by hertz
        peak = int(levels.argmax())
        letter = next((c for c, hertz in HERTZ.items() if abs(peak - hertz) <= _IN_TUNE_HZ), "?")
        text += letter if slot.square().mean().sqrt() >= _AUDIBLE else " "
        if text[-1] in HERTZ:
            partials = {
                name: float(levels[round(ratio * HERTZ[letter])] / levels[peak])
                if ratio
                else _PARTIAL
                for name, ratio in VOICES.items()
            }
            voices.append(max(partials, key=partials.__getitem__))
    return text.strip(), next((v for v in VOICES if 2 * voices.count(v) > len(voices)), None)


class LetterErrors(Measure):
    name = "cer"

    def tally(self, clip: Clip) -> Tally:
        if not clip.text:
            return NOTHING
        heard, _ = read_letters(clip.estimate, clip.sample_rate)
        found = need("jiwer").process_characters(clip.text, heard)
        return found.substitutions + found.deletions + found.insertions, len(clip.text)


class SameVoice(Measure):
    """The share of clips whose voice is the reference's. Chance is 1 in 4."""

    name = "voice"

    def tally(self, clip: Clip) -> Tally:
        ours, theirs = (read_letters(wav, clip.sample_rate)[1] for wav in clip[:2])
        return ours is not None and ours == theirs, 1
