"""The family `spectral`: a small codec that works on spectra."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ...base.schema import Count
from ..audio_family import AudioFamily, RVQConfig
from ..family import register_family


@dataclass(frozen=True)
class SpectralKeys:
    """The config's `model` section."""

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


@register_family("spectral")
class SpectralFamily(AudioFamily):
    task, network, Config = "codec", "SpectralCodec", SpectralKeys

    def model_keys(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return {**config, "frame_rate": round(config["sample_rate"] / config["hop"])}
