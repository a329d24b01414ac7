"""Applies `kernels.*` and `device_noise` to a run."""

import logging

import torch

from ..base.errors import UserError
from ..config.schema import RunConfig
from ..engine.solver import Solver
from ..models import fastvideo
from ..models.attention import choose_kernels

logger = logging.getLogger(__name__)


def set_up_kernels(cfg: RunConfig, device: torch.device) -> None:
    """Choose this process's attention kernels. Call it before any weights load."""
    if cfg.kernels.sparse == "fastvideo":
        fastvideo.check(device)
        if not cfg.autocast:
            raise UserError("kernels.sparse=fastvideo computes in bfloat16. Set autocast=true.")
    choose_kernels(cfg.kernels.attention, cfg.kernels.sparse, device)


def set_up_noise(cfg: RunConfig, solver: Solver) -> None:
    """Have a solver's updates draw large noise on the device, if `device_noise` asks for it."""
    if cfg.device_noise:
        step = solver.step  # and the solver may be a frozen dataclass
        object.__setattr__(solver, "step", lambda data, rng: step(data, rng.drawing_on_device()))


def warn_of_unused_kernels(cfg: RunConfig, solver: Solver) -> None:
    modules = (module for each in solver.learners.values() for module in each.module.modules())
    if cfg.kernels.sparse != "default" and all(
        getattr(module, "sparsity", None) is None for module in modules
    ):
        logger.warning("kernels.sparse has no effect on training: no trained model is sparse.")
