"""Low-rank adapters through peft: W + (alpha / rank) B A (Hu et al., 2022, arXiv:2106.09685).

Each role has a module tree of its own with one adapter, and roles may share the frozen tensors
beneath. No adapter is ever switched, so a recomputed or compiled pass cannot meet the wrong one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..base.errors import UserError, unknown
from ..base.extras import need
from ..base.schema import Count, Positive
from .weights import Weights

DOWN, UP = ".lora_A.default.weight", ".lora_B.default.weight"


@dataclass(frozen=True)
class Lora:
    rank: Count
    alpha: Positive
    target_modules: tuple[str, ...]

    def peft_config(self) -> Any:
        return need("peft").LoraConfig(
            r=self.rank, lora_alpha=self.alpha, target_modules=list(self.target_modules)
        )

    def inject(self, model: nn.Module) -> None:
        """Freeze the model and add empty adapters, which are then all that its state holds."""
        layers = [n for n, m in model.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)]
        for target in self.target_modules:  # peft is content if any one of them matches
            if not any(f".{name}".endswith(f".{target}") for name in layers):
                short = (".".join(n.split(".")[-2 if n[-1].isdigit() else -1 :]) for n in layers)
                raise unknown("layer in lora.target_modules", target, dict.fromkeys(short))
        need("peft").inject_adapter_in_model(self.peft_config(), model, low_cpu_mem_usage=True)
        model.register_state_dict_post_hook(_adapters_only)

    def merged(self, base: Weights, adapters: dict[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
        for name, weight in base:
            layer = name.removesuffix(".weight")
            if layer + DOWN in adapters and layer + UP in adapters:
                down, up = (adapters.pop(layer + end).flatten(1) for end in (DOWN, UP))
                if len(down) != self.rank or len(up) * down.shape[1] != weight.numel():
                    raise UserError(
                        f"The adapter of {layer} does not fit that layer at rank {self.rank}."
                    )
                weight = weight.float() + self.alpha / self.rank * (up @ down).view_as(weight)
            yield name, weight
        if adapters:
            raise UserError(f"The adapter {next(iter(adapters))} has no layer in its base model.")


def stacked(adapters: Sequence[tuple[Lora, dict[str, Tensor]]]) -> tuple[Lora, dict[str, Tensor]]:
    """Join adapters into one whose change is their sum: B1 A1 + B2 A2 = [B1 B2] [A1; A2].

    Its rank is the sum of theirs in every layer, with zeros for an adapter that lacks the layer.
    """
    if len(adapters) == 1:
        return adapters[0]
    rank, start = sum(lora.rank for lora, _ in adapters), 0
    joined: dict[str, Tensor] = {}
    for lora, tensors in adapters:
        for name, tensor in tensors.items():
            axis, scale = (0, 1.0) if name.endswith(DOWN) else (1, lora.alpha / lora.rank)
            shape = (*tensor.shape[:axis], rank, *tensor.shape[axis + 1 :])
            whole = joined.setdefault(name, torch.zeros(shape))
            whole.narrow(axis, start, lora.rank).copy_(scale * tensor.float())
        start += lora.rank
    targets = dict.fromkeys(target for lora, _ in adapters for target in lora.target_modules)
    return Lora(rank, float(rank), tuple(targets)), joined


def initial_adapters(model: nn.Module, seed: int) -> Iterator[tuple[str, Tensor]]:
    """Seeded initial adapters as in peft: A uniform and B zero, so the model equals its base."""
    generator = torch.Generator().manual_seed(seed)
    for name, parameter in model.state_dict().items():
        value = torch.zeros(parameter.shape)
        if name.endswith(DOWN):
            value.uniform_(-1, 1, generator=generator).div_(value[0].numel() ** 0.5)
        yield name, value


def base_parameters(model: nn.Module) -> dict[str, tuple[nn.Module, str]]:
    """The module and attribute of each base parameter, by its name in a model without adapters."""
    return {
        f"{path}.{name}".replace(".base_layer.", ".").lstrip("."): (module, name)
        for path, module in model.named_modules()
        for name, _ in module.named_parameters(recurse=False)
        if ".lora_" not in path
    }


def for_diffusers(adapters: Weights) -> dict[str, Tensor]:
    return {name.replace(".default.", "."): tensor for name, tensor in adapters}


def from_diffusers(name: str) -> str:
    return name.replace(".lora_A.weight", DOWN).replace(".lora_B.weight", UP)


def _adapters_only(model: nn.Module, state: dict[str, Any], prefix: str, metadata: Any) -> None:
    for key in [k for k in state if k.startswith(prefix) and not k.endswith((DOWN, UP))]:
        del state[key]
