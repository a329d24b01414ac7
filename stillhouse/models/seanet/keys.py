"""The config's keys for a SEANet codec, and the config of transformers that they stand for."""

import math
from dataclasses import dataclass
from typing import Any

from ...base.errors import UserError
from ...base.schema import Count
from ..audio_family import RVQConfig


@dataclass(frozen=True)
class SEANetKeys:
    """The config's `model` section."""

    family: str
    ratios: tuple[Count, ...]
    n_filters: Count
    lstm: Count
    dimension: Count
    causal: bool

    def config(self, sample_rate: int, channels: int, rvq: RVQConfig) -> dict[str, Any]:
        """Describe a fresh codec. transformers counts codebooks by kbps, which it rounds down."""
        if channels > 2 or rvq.bins < 2 or rvq.bins & (rvq.bins - 1):
            raise UserError("A SEANet codec needs 1 or 2 channels, and rvq.bins a power of 2.")
        each = math.ceil(sample_rate / math.prod(self.ratios)) * math.log2(rvq.bins)

        def bandwidth(count: int) -> float:
            kbps = count * each / 1000
            return kbps if 1000 * kbps // each == count else kbps + 1e-6

        fewer = [2**i for i in range(1, rvq.n_q.bit_length()) if 2**i < rvq.n_q and rvq.q_dropout]
        network = {
            "sampling_rate": sample_rate,
            "audio_channels": channels,
            "upsampling_ratios": list(self.ratios),
            "num_filters": self.n_filters,
            "num_lstm_layers": self.lstm,
            "hidden_size": self.dimension,
            "use_causal_conv": self.causal,
            "codebook_size": rvq.bins,
            "target_bandwidths": [bandwidth(count) for count in (*fewer, rvq.n_q)],
            "pad_mode": "constant",
            "use_conv_shortcut": False,
        }
        return {"network": network}
