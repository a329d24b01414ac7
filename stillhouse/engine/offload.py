"""Keeping tensors in the host's memory between their uses. All arithmetic stays on the device."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.optim import Optimizer

from ..base.rng import CPU
from ..models.weights import copied_to

Forward = Callable[..., Any]


def fetch_weights(blocks: Iterable[nn.Module], device: torch.device) -> None:
    """Copy each frozen block to the device for the length of its forward pass."""

    def fetched(block: nn.Module, forward: Forward, /, *args: Any, **kwargs: Any) -> Any:
        with copied_to(block, device):
            return forward(*args, **kwargs)

    for block in blocks:
        block.forward = partial(fetched, block, block.forward)


def offload_inputs(blocks: Iterable[nn.Module]) -> None:
    """Move the inputs that each block saves for its backward pass to the host until then."""
    for block in blocks:
        block.forward = partial(_with_inputs_offloaded, block.forward)


def _with_inputs_offloaded(forward: Forward, /, *args: Any, **kwargs: Any) -> Any:
    inputs = set(map(id, args))  # the hooks outlive the pass, so they must not hold the tensors

    def pack(saved: Tensor) -> tuple[Tensor, torch.device]:
        if id(saved) not in inputs:
            return saved.detach(), saved.device
        # Only the same stream reads the copy, so nothing waits for it.
        return saved.detach().to(CPU, non_blocking=True, copy=True), saved.device

    with saved_tensors_hooks(pack, lambda packed: packed[0].to(packed[1], non_blocking=True)):
        return forward(*args, **kwargs)


def step_from_host(optimizer: Optimizer) -> None:
    """Step one parameter at a time, with only its own moments on the device."""
    groups = optimizer.param_groups
    try:
        for group in groups:
            for parameter in (p for p in group["params"] if p.grad is not None):
                state = optimizer.state[parameter]
                homes = _moments(state)
                state |= {k: t.to(parameter.device, copy=True) for k, t in homes.items()}
                optimizer.param_groups = [group | {"params": [parameter]}]
                optimizer.step()
                for name, new in _moments(state).items():
                    state[name] = homes[name].copy_(new) if homes else new.to(CPU)
    finally:
        optimizer.param_groups = groups


def _moments(state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in state.items() if name != "step"}
