"""PaSST (Koutini et al., 2022, arXiv:2110.05069), the classifier behind AudioCraft's KLD.

It runs on the tensors of a released weights file, whose shapes give all its sizes.
"""

import functools
import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base.errors import UserError
from ..data.audio.files import converted
from ..models.attention import attention
from ..models.weights import read_loose_weights

RATE, _N_FFT, _WINDOW, _HOP = 32_000, 1024, 800, 320
_MELS, _HIGHEST_HZ = 128, 15_000
_STRIDE, _HEAD_WIDTH = 10, 64
_SHORTEST = round(0.15 * RATE)  # a window must be longer, to give one column of patches


@functools.cache
def mel_filters() -> Tensor:
    """Kaldi's filters [mels, bins]: triangles on the mel scale, with peaks of 1."""
    bins = torch.log1p(torch.arange(_N_FFT // 2 + 1).double() * RATE / _N_FFT / 700)
    step = math.log1p(_HIGHEST_HZ / 700) / (_MELS + 1)
    return (1 - (bins / step - torch.arange(1, _MELS + 1)[:, None]).abs()).clamp_min(0).float()


def log_mel(wav: Tensor) -> Tensor:
    """The network's input [mels, frames], for mono samples [T] at `RATE`."""
    window = torch.hann_window(_WINDOW, periodic=False)
    z = torch.stft(wav[1:] - 0.97 * wav[:-1], _N_FFT, _HOP, _WINDOW, window, return_complex=True)
    return ((mel_filters() @ z.abs().square() + 1e-5).log() + 4.5) / 5


class PaSST:
    """Gives the logits of each 10, 20 or 30 s of a clip: as long as its weights were made for."""

    def __init__(self, path: Path, device: torch.device) -> None:
        stored = read_loose_weights(path)
        self.weights = {name.removeprefix("net."): x.float() for name, x in stored.items()}
        self.name, self.device = path.name, device
        self.depth = sum(name.endswith(".attn.qkv.weight") for name in self.weights)
        try:
            self.window = round(self.weights["time_new_pos_embed"].shape[3] / 10) * RATE
            self.logits(torch.zeros(max(self.window // 10, 2 * _SHORTEST)))
        except (KeyError, IndexError, RuntimeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else "its shapes differ"
            raise UserError(
                f"{path} is not the weights of a PaSST with patches of stride 10: {cause}."
            ) from None

    def __call__(self, wav: Tensor, sample_rate: int) -> Tensor:
        mono = converted(wav.float(), sample_rate, RATE, 1)[0]
        rows = [self.logits(part) for part in mono.split(self.window) if len(part) > _SHORTEST]
        classes = len(self.weights["head.1.bias"])
        return torch.stack(rows).double().cpu() if rows else torch.zeros(0, classes).double()

    @torch.no_grad()
    def logits(self, wav: Tensor) -> Tensor:
        w = self.weights = {name: x.to(self.device) for name, x in self.weights.items()}

        def linear(name: str, x: Tensor) -> Tensor:
            return F.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])

        def norm(name: str, x: Tensor, eps: float = 1e-6) -> Tensor:
            return F.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"], eps)

        with torch.autocast(self.device.type, enabled=False):
            x = log_mel(wav).to(self.device)[None, None]
            x = F.conv2d(x, w["patch_embed.proj.weight"], w["patch_embed.proj.bias"], _STRIDE)
            x = x + w["time_new_pos_embed"][..., : x.shape[3]] + w["freq_new_pos_embed"]
            readers = torch.cat([w["cls_token"], w["dist_token"]], dim=1) + w["new_pos_embed"]
            x = torch.cat([readers, x.flatten(2).mT], dim=1)
            for block in (f"blocks.{n}." for n in range(self.depth)):
                qkv = linear(block + "attn.qkv", norm(block + "norm1", x))
                q, k, v = qkv.unflatten(2, (3, -1, min(_HEAD_WIDTH, x.shape[2]))).unbind(2)
                x = x + linear(block + "attn.proj", attention(q, k, v).flatten(2))
                hidden = F.gelu(linear(block + "mlp.fc1", norm(block + "norm2", x)))
                x = x + linear(block + "mlp.fc2", hidden)
            return linear("head.1", norm("head.0", norm("norm", x)[0, :2].mean(dim=0), 1e-5))
