"""Losses by name."""

from torch import nn

from ..base.errors import UserError, unknown
from .defaults import Node

_LOSSES = {"l1": nn.L1Loss, "l2": nn.MSELoss}


def get_loss(name: str, cfg: Node | None = None) -> nn.Module:
    """A module from (estimate, target) to a mean. A loss's settings are under `cfg[name]`."""
    if name not in _LOSSES:
        raise unknown("loss", name, _LOSSES)
    if cfg and (settings := cfg.get(name)):
        raise UserError(f"The loss {name!r} takes no settings, but was given {settings}.")
    return _LOSSES[name]()
