"""Between the config's `model` and `rvq` sections and the `model_config` of a codec's card."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...base.errors import UserError, unknown
from ...base.schema import Count, Decay, Fraction, Natural, parse
from ...models.audio import audio_model


@dataclass(frozen=True)
class RVQConfig:
    n_q: Count
    bins: Count
    q_dropout: bool
    decay: Decay
    kmeans_iters: Natural
    dead_share: Fraction


@dataclass(frozen=True)
class Spectral:
    family: str
    frame_rate: Count
    width: Count
    encoder_depth: Count
    decoder_depth: Count
    dimension: Count

    def config(self, sample_rate: int, channels: int, rvq: RVQConfig) -> dict[str, Any]:
        sizes = {k: v for k, v in vars(self).items() if k not in ("family", "frame_rate")}
        hop = max(round(sample_rate / self.frame_rate), 1)
        codes = {"codebooks": rvq.n_q, "codebook_size": rvq.bins}
        return {"sample_rate": sample_rate, "channels": channels, "hop": hop, **sizes, **codes}


@dataclass(frozen=True)
class SEANet:
    family: str
    ratios: tuple[Count, ...]
    n_filters: Count
    lstm: Count
    dimension: Count
    causal: bool

    def config(self, sample_rate: int, channels: int, rvq: RVQConfig) -> dict[str, Any]:
        """transformers counts codebooks by a bandwidth, in kbps, that it rounds down."""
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


def architecture(model: Mapping[str, Any]) -> Spectral | SEANet:
    kinds: dict[Any, Any] = {"spectral": Spectral, "seanet": SEANet}
    if (family := str(model.get("family"))) not in kinds:
        raise unknown("model.family of a codec", family, kinds)
    found: Spectral | SEANet = parse(kinds[family], dict(model), "model.")
    return found


def codec_keys(family: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """What a config would say of a saved codec."""
    codec = audio_model(family, config)
    own = {**config, "frame_rate": round(codec.frame_rate)}
    if family == "seanet":
        c = codec.config
        own = {"ratios": list(c.upsampling_ratios), "n_filters": c.num_filters}
        own |= {"lstm": c.num_lstm_layers, "dimension": c.hidden_size, "causal": c.use_causal_conv}
    return {f"model.{key}": value for key, value in (own | {"family": family}).items()} | {
        "sample_rate": codec.sample_rate,
        "channels": codec.channels,
        "rvq.n_q": codec.num_codebooks,
        "rvq.bins": codec.cardinality,
    }
