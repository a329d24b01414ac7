"""A second time input, `sigma_end=`, added from outside to any denoiser with a time embedding.

One linear layer maps features of sigma - sigma_end into the time embedding. It starts at zero, so
a pretrained network keeps its function, and it has a gradient from the first update. The features
are zero for an empty interval, so a call without `sigma_end` means sigma_end = sigma.
"""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..base.condition import Condition
from ..base.errors import UserError
from .base import Denoiser

KEY = "sigma_end"  # true in the `model_config` of a network that takes it
LAYER = "interval_proj"
FREQUENCIES = 8  # from 10 radians down: a derivative in sigma multiplies by them


def interval_features(length: Tensor) -> Tensor:
    """Features [B, 2 * FREQUENCIES] of the lengths [B] of intervals, in float32.

    The sinusoids are among Wan's, and pass through a SiLU, so that the two layers of diffusers'
    AnyFlow embedder can compute the same.
    """
    frequencies = 10 * 100 ** -(torch.arange(FREQUENCIES, device=length.device) / FREQUENCIES)
    angles = length.float()[:, None] * frequencies
    cosines = F.silu(angles.cos()) - F.silu(torch.ones_like(frequencies))
    return torch.cat([cosines, F.silu(angles.sin())], dim=-1)


def add_sigma_end(network: Denoiser, family: str) -> None:
    """Give a network that was just built the second time input, or refuse it by name."""
    name = network.time_embedding_name or _embedding_of_diffusers(network)
    embedding = dict(network.named_modules()).get(name) if name else None
    inside = () if embedding is None else embedding.modules()
    layers = [module for module in inside if isinstance(module, nn.Linear)]
    repeated = {module for block in network.repeated_blocks() for module in block.modules()}
    if not layers or layers[-1] in repeated:
        raise UserError(
            f"A {family} model cannot take the second time input of a flow map: "
            f"{type(network).__name__}.time_embedding_name must name the one module that embeds "
            "sigma, with a linear layer, outside the repeated blocks. solver=scm needs none."
        )
    layer = nn.Linear(2 * FREQUENCIES, layers[-1].out_features, bias=False)
    nn.init.zeros_(layer.weight)
    network.add_module(LAYER, layer)
    network.time_embedding_name, network.takes_sigma_end = name, True
    if network.lora_targets:
        network.lora_targets += (LAYER,)
    kind: Any = type(network)
    network.__class__ = _with_sigma_end(kind)


def _embedding_of_diffusers(network: nn.Module) -> str | None:
    """The name of diffusers' time embedding in a network, if it has just one."""
    names = [
        name
        for name, module in network.named_modules()
        if type(module).__name__ == "TimestepEmbedding" and "time" in name.rpartition(".")[2]
    ]
    return names[0] if len(names) == 1 else None


@functools.cache
def _with_sigma_end(kind: Any) -> Any:
    def forward(
        self: Any,
        x: Tensor,
        sigma: Tensor,
        cond: Condition,
        *,
        sigma_end: Tensor | None = None,
        **options: Any,
    ) -> Any:
        if sigma_end is None:
            return kind.forward(self, x, sigma, cond, **options)

        def add(module: nn.Module, inputs: Any, embedded: Tensor) -> Tensor:
            layer = getattr(self, LAYER)
            extra: Tensor = layer(interval_features(sigma - sigma_end).to(layer.weight.dtype))
            # A network may embed a level for each frame of a sample.
            rows = embedded.reshape(len(extra), -1, extra.shape[-1])
            return (rows + extra[:, None]).to(embedded.dtype).reshape(embedded.shape)

        with self.get_submodule(self.time_embedding_name).register_forward_hook(add):
            return kind.forward(self, x, sigma, cond, **options)

    def additions(self: Any) -> dict[str, tuple[int, ...]]:
        return {**kind.additions(self), f"{LAYER}.weight": tuple(getattr(self, LAYER).weight.shape)}

    return type(kind.__name__, (kind,), {"forward": forward, "additions": additions})
