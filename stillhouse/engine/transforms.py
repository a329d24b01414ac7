"""What is done to a single-device model from outside. None of it renames a parameter."""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, cast

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.utils.checkpoint import checkpoint

from ..base.errors import UserError, unknown
from .world import World


def freeze(model: nn.Module, patterns: Sequence[str]) -> None:
    """Stop training what each shell-style pattern names: parameters, or whole submodules."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for pattern in patterns:
        names = [n for n in parameters if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")]
        if not names:
            modules = (name for name, _ in model.named_modules() if name)
            raise unknown("parameter in freeze", pattern, dict.fromkeys([*modules, *parameters]))
        for name in names:
            parameters[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in parameters.values()):
        raise UserError(f"freeze={list(patterns)} leaves no parameter to train.")


def ramp_sparsity(model: nn.Module, sparsity: Callable[[], float]) -> None:
    """Pass a scheduled `sparsity=` to every call of a sparse model in training mode."""

    def add(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return args, (kwargs | {"sparsity": sparsity()} if module.training else kwargs)

    model.register_forward_pre_hook(add, with_kwargs=True)


def store_as_autocast_would(modules: Iterable[nn.Module]) -> None:
    """Keep frozen layers in the bfloat16 that they run in: half the memory, the same numbers."""
    for module in modules:
        if isinstance(module, nn.Linear | nn.Conv2d):
            module.to(torch.bfloat16)


def wrap_blocks(blocks: Sequence[nn.Module], *, compile: bool, recompute: bool) -> None:
    """Compile blocks, then have them recompute their activations.

    In the other order, a graph break inside a compiled checkpoint would leave all of it eager.
    """
    if compile:
        compile_blocks(blocks)
    if recompute:
        recompute_activations(blocks)


def recompute_activations(blocks: Iterable[nn.Module]) -> None:
    for block in blocks:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)


def compile_blocks(blocks: Iterable[nn.Module]) -> None:
    """Compile each block. Blocks of one class share kernels, so depth adds no compile time."""
    from .onednn import OneDNNMatmulPass, onednn_is_quicker  # the compiler is slow to import

    # Each role, with gradients or without, at each micro-batch size, is a variant of its own.
    torch._dynamo.config.recompile_limit = max(torch._dynamo.config.recompile_limit, 32)
    options: dict[str, Any] = {}
    if onednn_is_quicker():
        options["post_grad_custom_post_pass"] = OneDNNMatmulPass()
    for block in blocks:
        # Static shapes: otherwise the kernels depend on the order of calls, which a resume changes.
        block.forward = torch.compile(block.forward, dynamic=False, options=options)


def sharding_mesh(world: World, shard_size: int | None) -> DeviceMesh | None:
    """Arrange the ranks in groups of `shard_size`, or of all, that each hold one model."""
    shard_size = shard_size or world.size
    if world.size % shard_size and world.size > 1:
        raise UserError(f"fsdp.shard_size={shard_size} must divide the {world.size} processes.")
    if 1 in (world.size, shard_size):
        return None
    if shard_size == world.size:
        return init_device_mesh(world.device.type, (world.size,))
    shape = (world.size // shard_size, shard_size)
    return init_device_mesh(world.device.type, shape, mesh_dim_names=("replicate", "shard"))


def shard(model: nn.Module, blocks: Iterable[nn.Module], mesh: DeviceMesh) -> None:
    for module in (*blocks, model):
        # By default the root stays gathered after a pass without a backward, and so would miss
        # the next change to its shards.
        fully_shard(module, mesh=mesh, reshard_after_forward=True)
    # Otherwise ranks that use different parameters of a block would send messages of two sizes.
    cast(FSDPModule, model).set_reduce_scatter_unused_params(True)
