"""The family `seanet`: EnCodec, fresh or in transformers' layout."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...base.errors import UserError
from ...base.extras import need
from ...base.layout import WEIGHTS
from ...base.links import Link
from ...base.schema import Count
from ..audio_family import ReleasedCodecFamily, RVQConfig
from ..family import register_family
from ..weights import write_weights

_STOCK_CODE = """import torch
from transformers import EncodecModel

model = EncodecModel.from_pretrained(".")  # this folder
wav = torch.zeros(1, model.config.audio_channels, model.config.sampling_rate)
codes = model.encode(wav, bandwidth=model.config.target_bandwidths[-1]).audio_codes[0]"""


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


@register_family("seanet")
class SEANetFamily(ReleasedCodecFamily):
    task, network, model_type, Config = "codec", "SEANet", "encodec", SEANetKeys

    def model_keys(self, config: Mapping[str, Any]) -> dict[str, Any]:
        c = self.build(config).config
        return {
            "ratios": list(c.upsampling_ratios),
            "n_filters": c.num_filters,
            "lstm": c.num_lstm_layers,
            "dimension": c.hidden_size,
            "causal": c.use_causal_conv,
        }

    def write_stock(
        self,
        model: Any,
        sampler: Mapping[str, Any],
        codec: Any,
        encoders: Link | None,
        folder: Path,
    ) -> str:
        write_weights(model.state_dict().items(), folder / WEIGHTS)
        model.config.architectures = ["EncodecModel"]
        model.config.save_pretrained(folder)
        extractor = need("transformers").EncodecFeatureExtractor(model.channels, model.sample_rate)
        extractor.save_pretrained(folder)
        return _STOCK_CODE
