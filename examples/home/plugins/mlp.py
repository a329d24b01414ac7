"""`model=mlp`: a residual MLP, for samples of any shape, with or without classes."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from stillhouse import api


class MLP(api.Denoiser):
    lora_targets = ("up", "down")
    time_embedding_name = "embed"  # where solver=meanflow adds its second time
    has_forward_mode = True

    def __init__(self, shape, num_classes, width, depth):
        super().__init__()
        self.shape, self.num_classes = tuple(shape), num_classes
        self.register_buffer("frequencies", torch.tensor([1.0, 2.0, 4.0, 8.0]))
        self.embed = nn.Linear(9 * (math.prod(shape) + 1), width)  # each value, and 8 sinusoids
        self.classes = nn.Embedding(num_classes + 1, width) if num_classes else None  # and "none"
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))  # each is sharded apart
        self.head = nn.Linear(width, math.prod(shape))

    def forward(self, x, sigma, cond: api.Condition):
        values = torch.cat([x.flatten(1), sigma[:, None]], dim=1)
        angles = (values[..., None] * self.frequencies).flatten(1)
        h = torch.cat([values, angles.cos(), angles.sin()], dim=1)
        h = self.embed(h.to(self.head.weight.dtype))
        if self.classes:
            h = h + self.classes(cond["label"])
        for block in self.blocks:
            h = block(h)
        return self.head(h).float().view(x.shape).clone()  # FSDP warns of a view


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, h):
        return h + self.down(nn.functional.silu(self.up(h)))


@dataclass(frozen=True)
class MLPConfig(api.ModelConfig):
    width: api.Count
    depth: api.Count


@api.register_family("mlp")
class MLPFamily(api.ModelFamily):
    Config = MLPConfig

    def configure(self, model: MLPConfig, data):
        sizes = {"width": model.width, "depth": model.depth}
        return {"shape": data.shape, "num_classes": data.num_classes, **sizes}

    def build(self, config):
        return MLP(**config)
