"""The family `seanet`: EnCodec, fresh, in transformers' layout or in AudioCraft's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...base.extras import need
from ...base.layout import WEIGHTS
from ...base.links import Link
from ..audio_family import ReleasedCodecFamily
from ..audiocraft import read_export
from ..family import register_family
from ..weights import Weights, write_weights
from .audiocraft import codec_weights
from .keys import SEANetKeys

_STOCK_CODE = """import torch
from transformers import EncodecModel

model = EncodecModel.from_pretrained(".")  # this folder
wav = torch.zeros(1, model.config.audio_channels, model.config.sampling_rate)
codes = model.encode(wav, bandwidth=model.config.target_bandwidths[-1]).audio_codes[0]"""


@register_family("seanet")
class SEANetFamily(ReleasedCodecFamily):
    task, network, model_type, Config = "codec", "SEANet", "encodec", SEANetKeys

    def converted(self, config: Mapping[str, Any], path: Path) -> Weights | None:
        return codec_weights(export) if (export := read_export(path)) else None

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
        self, model: Any, sampler: Mapping[str, Any], codec: Any, text: Link | None, folder: Path
    ) -> str:
        write_weights(model.state_dict().items(), folder / WEIGHTS)
        model.config.architectures = ["EncodecModel"]
        model.config.save_pretrained(folder)
        extractor = need("transformers").EncodecFeatureExtractor(model.channels, model.sample_rate)
        extractor.save_pretrained(folder)
        return _STOCK_CODE
