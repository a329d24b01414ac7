"""How an image-to-video model takes the picture that its clip starts from."""

from dataclasses import dataclass

from torch import Tensor

from .condition import Condition

# The names of the picture's tensors in a `Condition`. Guidance and dropout leave them as they are.
LATENTS = "image_latents"  # [B, C, F, H, W], in the model's space
EMBEDS = "image_embeds"  # [B, L, D], from an image encoder


@dataclass(frozen=True)
class FirstFrame:
    """A model's way of taking a picture.

    With `as_channels`, it needs one: `LATENTS` encodes a whole clip of the picture and then grey
    frames. Otherwise a picture is optional, and `LATENTS` is the sample's own first frame.
    """

    as_channels: bool
    embed_width: int = 0  # if set, it takes `EMBEDS` too


def tensors_in(cond: Condition) -> dict[str, Tensor]:
    """The tensors of a condition that come from a picture."""
    return {name: cond[name] for name in (LATENTS, EMBEDS) if name in cond}
