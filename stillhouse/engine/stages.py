"""The setting in which a solver scores and samples, during its run or after it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from ..base.rng import Rng, seed_from
from .solver import Stage
from .world import World


def seed_torch(world: World, *key: object) -> None:
    """Seed torch's own generator, for layers that draw from it, such as dropout."""
    seed = seed_from(*key, world.data_rank)
    torch.default_generator.manual_seed(seed)
    if world.device.type == "cuda":
        torch.cuda.manual_seed(seed)


@contextmanager
def in_stage(
    name: str,
    seed: int,
    world: World,
    autocast: bool,
    between_batches: Callable[[], None] = lambda: None,
) -> Iterator[Stage]:
    seed_torch(world, seed, name)
    # Eager, since a few passes at new shapes would not repay their compilation.
    with torch.no_grad(), torch.compiler.set_stance("force_eager"):
        yield Stage(name, Rng(seed, name, device=world.device), world, autocast, between_batches)
