"""Whether a clip is the tone that its caption names, by signal analysis alone."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..data.audio.tones import PITCHES, SWEEPS
from ..data.batch import partners
from .audio import NOTHING, Clip, Measure, Tally

_WINDOW_S = 0.064
_AUDIBLE = 0.02  # RMS
_PITCH_OCTAVES = 0.3  # the data's tuning varies by a sixth
_SWEEP_OCTAVES = 0.25  # a second; half the way to the next kind
_ON_THE_LINE = (0.1, 0.8)  # within so many octaves of it, this share of the frames
_CAPTIONS = [f"a {pitch} {sweep} tone" for pitch in PITCHES for sweep in SWEEPS]


def caption_of(wav: Tensor, sample_rate: int) -> str | None:
    """The caption that describes a clip, or None if it is no tone of the data."""
    return analysed(wav, sample_rate)[0]


def analysed(wav: Tensor, sample_rate: int) -> tuple[str | None, float]:
    """A clip's caption, and its pitch halfway through, in octaves above 1 Hz.

    It fits a line to the strongest frequency's logarithm.
    """
    size = round(_WINDOW_S * sample_rate)
    if wav.shape[1] < 4 * size or not wav.square().mean().sqrt() >= _AUDIBLE:
        return None, 0.0
    frames = wav.double().mean(dim=0).unfold(0, size, size // 2) * torch.hann_window(size)
    peaks = torch.fft.rfft(frames, 16 * size).abs().argmax(dim=1).clamp_min(1)
    octaves = (peaks * sample_rate / (16 * size)).log2()
    times = (torch.arange(len(frames)) - (len(frames) - 1) / 2) * (size // 2) / sample_rate
    a, b = torch.triu_indices(len(times), len(times), 1)
    slope = float(((octaves[b] - octaves[a]) / (times[b] - times[a])).median())  # Theil and Sen's
    middles = octaves - slope * times
    middle, (near, share) = float(middles.median()), _ON_THE_LINE
    pitch = [k for k, hertz in PITCHES.items() if abs(middle - math.log2(hertz)) < _PITCH_OCTAVES]
    sweep = [k for k, rate in SWEEPS.items() if abs(slope - rate) < _SWEEP_OCTAVES]
    tonal = ((middles - middle).abs() < near).double().mean() >= share
    return f"a {pitch[0]} {sweep[0]} tone" if pitch and sweep and tonal else None, middle


class FollowsCaption(Measure):
    """The share of clips that are the tone their caption names. Chance is 1 in 9."""

    name = "follows"

    def tally(self, clip: Clip) -> Tally:
        return (
            (caption_of(clip.estimate, clip.sample_rate) == clip.text, 1) if clip.text else NOTHING
        )


@dataclass(frozen=True)
class ToneScorer:
    """Scores a denoiser's tones: whether they follow their captions, and how their pitch varies."""

    sample_rate: int
    best_by = None  # following saturates, and says nothing of variety

    def embed(self, wavs: Tensor) -> Tensor:
        """Each clip's place among the captions, or -1 for none, and its pitch: [B, 2]."""
        found = (analysed(wav, self.sample_rate) for wav in wavs.cpu())
        rows = [(_CAPTIONS.index(text) if text else -1, pitch) for text, pitch in found]
        return torch.tensor(rows, device=wavs.device)

    def __call__(self, fake: Tensor, real: Tensor, labels: Tensor | None) -> dict[str, float]:
        """Score samples that were each made for the caption of the real clip in their row."""
        other = partners(len(real))
        others = real[[other[row] for row in range(len(real))]]
        return {
            "follows": float(((fake[:, 0] == real[:, 0]) & (fake[:, 0] >= 0)).double().mean()),
            "pitch_spread": pitch_spread(fake),
            "shuffled/follows": float((fake[:, 0] == others[:, 0]).double().mean()),
            "real/pitch_spread": pitch_spread(real),
        }


def pitch_spread(tones: Tensor) -> float:
    """The pitch's pooled standard deviation among tones of one kind, in semitones."""
    kinds = [own for n in range(len(_CAPTIONS)) if len(own := tones[tones[:, 0] == n, 1]) > 1]
    squares = sum(float((own - own.mean()).square().sum()) for own in kinds)
    return 12 * math.sqrt(squares / max(sum(len(own) - 1 for own in kinds), 1))
