"""MusicGen's delay pattern, and sampling a language model of codec tokens in it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from ...base.condition import Condition
from ...base.finite import checked
from ...base.schema import Positive
from ..token_choice import Choice, drawn
from .network import AudioLM, Cache

_KEPT = 0.4  # of a window, as the next one's prompt
_UNKNOWN = -1


def delayed(codes: Tensor, special: float, together: int = 1) -> Tensor:
    """Apply the delay pattern: [B, K, T] -> [B, K, T + K / together].

    Place s of row k holds frame s - 1 - k // together, or else `special`.
    """
    delays = [1 + k // together for k in range(codes.shape[1])]
    rows = (F.pad(codes[:, k], (d, delays[-1] - d), value=special) for k, d in enumerate(delays))
    return torch.stack(list(rows), dim=1)


def undelayed(sequence: Tensor, together: int = 1) -> Tensor:
    delays = [1 + k // together for k in range(sequence.shape[1])]
    frames = sequence.shape[2] - delays[-1]
    return torch.stack([sequence[:, k, d : d + frames] for k, d in enumerate(delays)], dim=1)


@dataclass(frozen=True)
class TokenSampler(Choice):
    window_s: Positive = 30.0  # the length that the model was trained on

    def __call__(
        self,
        model: AudioLM,
        conditions: Callable[[int], Condition],
        prompt: Tensor,
        uniform: Tensor,
        window: int,
    ) -> Tensor:
        """Sample codes [B, K, T] that begin with `prompt`, one for each of `uniform` [B, K, T].

        `conditions(frame)` are those of a window of `window` frames that begins there.
        """
        codes, total = prompt, uniform.shape[2]
        while (known := codes.shape[2]) < total:
            fits = total <= window or known <= _KEPT * window
            start = 0 if fits else known - int(_KEPT * window)
            draws = uniform[..., start : start + window]
            made = self._window(model, conditions(start), codes[..., start:], draws)
            codes = torch.cat([codes[..., :start], made], dim=2)
        return codes

    def _window(self, model: AudioLM, cond: Condition, prompt: Tensor, uniform: Tensor) -> Tensor:
        known, guided = prompt.shape[2], self.guidance != 1
        codes = F.pad(prompt, (0, uniform.shape[2] - known), value=_UNKNOWN)
        together = model.config.streams_per_delay
        sequence, uniform = delayed(codes, model.special, together), delayed(uniform, 0, together)
        cond = Condition.cat([cond, cond.map(torch.zeros_like)]) if guided else cond
        cache, total = Cache(sequence.shape[2] - 1), uniform.new_zeros(())
        for place in range(known + 1, sequence.shape[2]):
            tokens = sequence[..., cache.done : place]
            logits = model(tokens.repeat(1 + guided, 1, 1), cond, cache)[:, :, -1]
            if guided:
                with_cond, without = logits.chunk(2)
                logits = without.lerp(with_cond, self.guidance)
            given = sequence[..., place]
            new = drawn(p := self.probabilities(logits), uniform[..., place])
            total = total + p.sum()
            sequence[..., place] = new.where(given == _UNKNOWN, given)
        checked(total)  # once, so that no frame waits for the device
        return undelayed(sequence, together)
