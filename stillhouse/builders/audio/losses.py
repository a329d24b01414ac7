"""A codec's adversaries, and its balancer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ...base.devices import pick_device
from ...base.errors import UserError, unknown
from ...base.rng import seed_from
from ...base.schema import Count, Fraction, NonNegative, Positive, parse
from ...config.defaults import Node, as_dict, section
from ...engine.learner import Learner
from ...engine.world import World
from ...losses.adversarial import Criteria
from ...losses.balancer import Balancer
from ...models.audio import adversaries as networks
from ...solvers.compression import AdversarialLoss
from ..optim import get_optimizer

ADVERSARIES: dict[str, tuple[Any, Any]] = {
    "msd": (networks.MultiScaleConfig, networks.MultiScale),
    "mpd": (networks.MultiPeriodConfig, networks.MultiPeriod),
    "msstftd": (networks.MultiSTFTConfig, networks.MultiSTFT),
}


@dataclass(frozen=True)
class AdversarialConfig(Criteria):
    adversaries: tuple[str, ...]
    every: Count
    adv_scale: Positive
    feat_scale: Positive

    def __post_init__(self) -> None:
        for name in set(self.adversaries) - ADVERSARIES.keys():
            raise unknown("adversary", name, ADVERSARIES)


@dataclass(frozen=True)
class BalancerConfig:
    balance_grads: bool
    total_norm: Positive
    ema_decay: Fraction
    per_batch_item: bool


def get_adversary(name: str, cfg: Node | None = None) -> networks.Adversary:
    """Build an adversary, which maps waveforms to each of its networks' logits and features.

    It reads `cfg[name]`, `cfg.channels` and `cfg.seed`.
    """
    if name not in ADVERSARIES:
        raise unknown("adversary", name, ADVERSARIES)
    data, (schema, kind) = as_dict(cfg or {}), ADVERSARIES[name]
    settings = section(schema, data.get(name) or {}, name, "solver/compression")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed_from(data.get("seed", 0), name))
        adversary: networks.Adversary = kind(settings, data.get("channels") or 1)
    return adversary


def get_adversarial_losses(cfg: Node) -> dict[str, AdversarialLoss]:
    """Build a Learner under `cfg.optim`, with its criteria, for each adversary.

    `cfg.adversarial.adversaries` names them.
    """
    data = as_dict(cfg)
    own = section(
        AdversarialConfig, data.get("adversarial") or {}, "adversarial", "solver/compression"
    )
    world, losses = World(pick_device(data.get("device"))), {}
    for name in own.adversaries:
        module = get_adversary(name, cfg).to(world.device)
        optimizer = get_optimizer(module, data.get("optim") or {})
        losses[name] = AdversarialLoss(Learner(module, optimizer, world), own)
    return losses


def get_balancer(
    weights: Mapping[str, float], cfg: Node | BalancerConfig | None = None
) -> Balancer:
    """Build the loss balancer. `cfg` is the config's `balancer` section."""
    checked = parse(dict[str, NonNegative], dict(weights), "losses.")
    if not any(checked.values()):
        raise UserError("At least one of the losses needs a weight above 0.")
    return Balancer(
        checked, **vars(section(BalancerConfig, cfg or {}, "balancer", "solver/compression"))
    )
