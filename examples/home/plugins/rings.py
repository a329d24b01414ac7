"""`dset=rings`: points in the plane, on concentric rings."""

import math
from dataclasses import dataclass

import torch

from stillhouse import api


@dataclass(frozen=True)
class RingsConfig(api.DatasourceConfig):
    rings: api.Count
    points: api.Count


class Rings(api.Dataset):
    shape = (2,)

    def __init__(self, rings, count, seed):
        generator = torch.Generator().manual_seed(seed)
        ring = torch.randint(1, rings + 1, (count, 1), generator=generator)
        radius = 2 * ring / rings + 0.03 * torch.randn(count, 1, generator=generator)
        angle = math.tau * torch.rand(count, 1, generator=generator)
        self.points = radius * torch.cat([angle.cos(), angle.sin()], dim=1)

    def __len__(self):
        return len(self.points)

    def read(self, indices):
        return api.Rows(self.points[indices])


@api.register_dataset("rings", RingsConfig)
def read(datasource: RingsConfig, split):
    seed = ["train", "valid", "evaluate", "generate"].index(split)
    return Rings(datasource.rings, datasource.points, seed)
