"""From the config's `model` section to the `model_config` of a card."""

import math
from typing import Any

from ..base.errors import UserError
from ..config.denoiser_schema import ModelConfig


def fresh_config(
    model: ModelConfig, shape: tuple[int, ...], classes: int, text_width: int
) -> dict[str, Any]:
    (channels, *size), video = shape, len(shape) == 4
    if video != (model.family == "wan"):
        data, remedy = ("videos", "wan/small") if video else ("images", "dit/small")
        raise UserError(
            f"A {model.family} model does not make {data}, which this dset holds. Try "
            f"model={remedy}, or another dset."
        )
    common = math.gcd(*size[-2:])
    tiling = [p for p in range(common, 0, -1) if common % p == 0]
    # A token must be well narrower than the model, to pass its noise.
    patch = model.patch or next((p for p in tiling if 2 * channels * p**2 <= model.width), 1)
    if not video:
        config = {"channels": channels, "image_size": size, "patch": patch}
        config |= {"width": model.width, "depth": model.depth, "heads": model.heads}
        conditions = {"num_classes": classes, "text_width": text_width}
        return config | {key: count for key, count in conditions.items() if count}
    if patch not in tiling:
        raise UserError(f"model.patch={patch} does not tile {size[1:]}; use one of {tiling}.")
    if model.width % (2 * model.heads):
        raise UserError(f"model.width={model.width} must be a multiple of twice model.heads.")
    network = {
        "patch_size": [1, patch, patch],
        "num_attention_heads": model.heads,
        "attention_head_dim": model.width // model.heads,
        "in_channels": channels,
        "out_channels": channels,
        "text_dim": text_width,
        "freq_dim": min(model.width, 256),
        "ffn_dim": model.ffn or 4 * model.width,
        "num_layers": model.depth,
    }
    return {"network": network, "size": size, "text_length": model.text_length or 512}
