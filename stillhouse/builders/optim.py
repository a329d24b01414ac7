"""Optimizers, schedules and the EMA."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from dadaptation import DAdaptAdam
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.optim import Optimizer

from ..base.devices import pick_device
from ..base.errors import UserError
from ..config.defaults import Node, section
from ..config.schema import EMAConfig, OptimConfig, OptimizerConfig, ScheduleConfig
from ..optim.ema import EMA
from ..optim.groups import parameter_groups
from ..optim.muon import Muon
from ..optim.schedules import Schedule

logger = logging.getLogger(__name__)

DADAM_UNSHARDED = "dadam cannot train a sharded model. Use adamw, or fsdp.use=false."


def get_optim_parameter_groups(model: nn.Module) -> list[dict[str, Any]]:
    """The trainable parameters, with modules' own groups, and no decay on biases and norms."""
    return parameter_groups(model)


def get_optimizer(
    params: nn.Module | Iterable[Tensor] | Iterable[dict[str, Any]], cfg: Node | OptimizerConfig
) -> Optimizer:
    """Build the optimizer. `cfg` is the config's `optim` section."""
    optim = cfg if isinstance(cfg, OptimizerConfig) else section(OptimConfig, cfg, "optim")
    given: list[Any] = parameter_groups(params) if isinstance(params, nn.Module) else list(params)
    groups = given if given and isinstance(given[0], dict) else [{"params": given}]
    groups = [group | {"params": _listed(group["params"])} for group in groups]
    tensors = [tensor for group in groups for tensor in group["params"]]
    if not tensors:
        raise UserError("The optimizer was given no parameter to train.")
    settings = {"lr": optim.lr, **vars(optim.adam)}
    if optim.optimizer == "dadam":
        return _dadam(groups, tensors, settings)
    if optim.optimizer == "muon":
        return Muon(groups, **settings)
    fused = all(t.device.type in ("cpu", "cuda") and t.is_floating_point() for t in tensors)
    kind = torch.optim.AdamW if optim.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, fused=fused or None, **settings)


def check_offload(optimizer: Optimizer) -> None:
    """Refuse to offload an optimizer that does not step each parameter on its own."""
    if not isinstance(optimizer, torch.optim.Adam):
        raise UserError(f"offload.optimizer needs adam or adamw, not {type(optimizer).__name__}.")


def _listed(params: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [params] if isinstance(params, Tensor) else list(params)


def _dadam(groups: list[Any], tensors: list[Tensor], settings: dict[str, Any]) -> Optimizer:
    lr = settings["lr"]
    if any(isinstance(tensor, DTensor) for tensor in tensors):
        raise UserError(DADAM_UNSHARDED)
    if not lr or any(group.get("lr", lr) not in (0, lr) for group in groups):
        raise UserError("dadam needs one lr above 0, usually 1, for all parameter groups.")
    if lr < 0.1:
        logger.warning("dadam finds its own rate and multiplies it by lr=%g; 1 is usual.", lr)
    # Set on the groups, because the constructor's argument prints a line.
    optimizer: Optimizer = DAdaptAdam([g | {"decouple": True} for g in groups], **settings)
    return optimizer


def get_lr_scheduler(
    optimizer: Optimizer, cfg: Node | ScheduleConfig, total_updates: int
) -> Schedule | None:
    """Build the learning rate schedule, if any. Call its `step` after each update.

    `cfg` is the config's `schedule` section.
    """
    schedule = section(ScheduleConfig, cfg, "schedule")
    if schedule.lr_scheduler is None:
        return None
    return Schedule(optimizer, getattr(schedule, schedule.lr_scheduler), total_updates)


def get_ema(
    module_dict: Mapping[str, nn.Module] | nn.ModuleDict, cfg: Node | EMAConfig
) -> EMA | None:
    """Build the EMA of the weights, if any. Call its `step` after each update.

    `cfg` is the config's `optim.ema` section.
    """
    ema = section(EMAConfig, cfg, "optim.ema")
    if not ema.use:
        return None
    device = None
    if ema.device is not None:
        current = torch.cuda.current_device() if torch.cuda.is_available() else 0
        device = pick_device(ema.device, current)
    return EMA(module_dict, ema.decay, ema.unbias, ema.start, ema.updates, device)
