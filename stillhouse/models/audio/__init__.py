"""Networks for waveforms [B, C, T]."""

from collections.abc import Mapping
from typing import Any

import torch

from ...base.errors import UserError
from ...base.extras import need
from ...base.schema import parse

# By the family names that cards use: the module here, and the class in it.
FAMILIES = {
    "spectral": ("spectral.network", "SpectralCodec"),
    "seanet": ("seanet.network", "SEANet"),
    "higgs": ("higgs.network", "Higgs"),
    "band_unet": ("band_unet.network", "BandUNet"),
    "musicgen": ("musicgen.network", "AudioLM"),
    "tts": ("tts.network", "SpeechModel"),
}
CODECS = ("spectral", "seanet")
FROZEN_CODECS = (*CODECS, "higgs")  # which can encode and decode
LARGE = ("musicgen", "tts")


def audio_model(family: str, config: Mapping[str, Any], seed: int = 0) -> Any:
    """A network on the CPU with fresh weights, or one of the `LARGE` on the meta device."""
    module, name = FAMILIES[family]
    network = getattr(need(f"..{module}", __package__, extra="audio"), name)
    settings = parse(network.Settings, config, "model_config.")
    with torch.random.fork_rng(devices=[]), torch.device("meta" if family in LARGE else "cpu"):
        torch.default_generator.manual_seed(seed)
        try:
            return network(settings)
        except (TypeError, ValueError) as error:
            raise UserError(f"Cannot build this {family} model: {error}") from None
