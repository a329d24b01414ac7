"""Networks, by the family names that cards use."""

from collections.abc import Mapping
from typing import Any

import torch

from ..base.errors import UserError, unknown
from ..base.extras import need
from ..base.schema import parse
from .adapted import AdaptedConfig
from .audio import FAMILIES as AUDIO
from .base import Denoiser
from .dit.network import DiT, DiTConfig

# Those on diffusers' classes: the module here, the class in it, and the class that it adapts.
ADAPTED = {
    "qwen_image": ("qwen_image.network", "QwenImage", "QwenImageTransformer2DModel"),
    "unet": ("unet.network", "UNet", "UNet2DModel"),
    "text_unet": ("unet.network", "TextUNet", "UNet2DConditionModel"),
    "wan": ("wan.network", "Wan", "WanTransformer3DModel"),
}


def empty_model(family: str, config: Mapping[str, Any]) -> Denoiser:
    """A network whose parameters are on the meta device: shapes without memory."""
    if family == "dit":
        with torch.device("meta"):
            return DiT(parse(DiTConfig, config, "model_config."))
    if family in AUDIO:
        raise UserError(f"A {family} model is for audio, and not for images or videos.")
    if family not in ADAPTED:
        raise unknown("model family", family, ["dit", *ADAPTED, *AUDIO])
    module, name, _ = ADAPTED[family]
    network = getattr(need(f".{module}", __package__), name)
    settings = parse(getattr(network, "Settings", AdaptedConfig), config, "model_config.")
    try:
        with need("accelerate").init_empty_weights():  # tables made in constructors stay real
            model: Denoiser = network(settings)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise UserError(f"Cannot build this {family} model: {error}") from None
    return model
