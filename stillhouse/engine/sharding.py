"""Sharding a network with FSDP: over which ranks, and in what precision its weights travel."""

import math
import socket
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import (
    CPUOffloadPolicy,
    MixedPrecisionPolicy,
    OffloadPolicy,
    fully_shard,
)

from ..base.errors import UserError
from .world import World

_TRAINED_COPIES = 5  # a weight, its gradient, two moments and an average
_STATE_SHARE = 1 / 8  # of a GPU, for one network: a run may have three, and activations
_AS_STORED = MixedPrecisionPolicy(reduce_dtype=torch.float32, cast_forward_inputs=False)
_ROUNDED = MixedPrecisionPolicy(torch.bfloat16, torch.float32, cast_forward_inputs=False)


@dataclass(frozen=True)
class Layout:
    """The ranks of a run and their GPUs, which decide how widely each network is sharded."""

    ranks: int
    per_node: int
    memory_bytes: float  # of one GPU
    shard_size: int | None  # the user's choice

    def shards(self, network: nn.Module) -> int:
        """The number of ranks that share one copy: a node if the network fits there, else all."""
        if self.shard_size:
            return min(self.shard_size, self.ranks)
        state = sum(
            p.numel() * p.element_size() * (_TRAINED_COPIES if p.requires_grad else 1)
            for p in network.parameters()
        )
        fits = self.per_node > 1 and state / self.per_node <= _STATE_SHARE * self.memory_bytes
        return self.per_node if fits and self.ranks % self.per_node == 0 else self.ranks


@dataclass(frozen=True)
class Meshes:
    """Makes the device mesh of each network. All ranks must ask in the same order."""

    layout: Layout
    device: torch.device
    _made: dict[int, DeviceMesh] = field(default_factory=dict)

    @classmethod
    def of(cls, world: World, shard_size: int | None) -> "Meshes | None":
        """The meshes of a run's ranks, or None if each rank holds whole models."""
        if world.size % (shard_size or 1) and world.size > 1:
            raise UserError(f"fsdp.shard_size={shard_size} must divide the {world.size} processes.")
        if 1 in (world.size, shard_size):
            return None
        memory = math.inf
        if world.device.type == "cuda":
            memory = torch.cuda.get_device_properties(world.device).total_memory
        hosts, memories = zip(*world.gather((socket.gethostname(), memory)), strict=True)
        layout = Layout(world.size, ranks_per_node(hosts), min(memories), shard_size)
        return cls(layout, world.device)

    def for_network(self, network: nn.Module) -> DeviceMesh:
        size, ranks = self.layout.shards(network), self.layout.ranks
        if size not in self._made:
            shape = (ranks,) if size == ranks else (ranks // size, size)
            names = ("replicate", "shard")[-len(shape) :]
            self._made[size] = init_device_mesh(self.device.type, shape, mesh_dim_names=names)
        return self._made[size]


def ranks_per_node(hosts: Sequence[str]) -> int:
    """The number of consecutive ranks on each host. Uneven or interleaved hosts count as one."""
    size = hosts.count(hosts[0])
    even = list(hosts) == [host for host in dict.fromkeys(hosts) for _ in range(size)]
    return size if even else len(hosts)


def shard(
    model: nn.Module,
    blocks: Sequence[nn.Module],
    mesh: DeviceMesh,
    rounded: Collection[nn.Module] = (),
    on_host: bool = False,
    may_rest: bool = False,
) -> None:
    """Shard each block, then the rest. No input is cast, and gradients are reduced in float32.

    The blocks' layers in `rounded` are gathered in bfloat16. With `on_host`, the blocks' shards
    wait in the host's memory. With `may_rest`, a block may sit out an update, on all ranks alike.
    """
    offload = CPUOffloadPolicy(mesh.device_type == "cuda") if on_host else OffloadPolicy()
    # By default the root stays gathered after a pass without a backward, and so would miss the
    # next change to its shards.
    sharded = partial(fully_shard, mesh=mesh, reshard_after_forward=True, mp_policy=_AS_STORED)
    for block in blocks:
        _adjust(sharded(block, offload_policy=offload), rounded, may_rest)
    _adjust(sharded(model), ())


def _adjust(module: Any, rounded: Collection[nn.Module], may_rest: bool = False) -> None:
    """Give a module's parameters each their own precision, and a gradient on every rank.

    This reaches into FSDP, whose policy has one dtype for a whole block and would round its norms.
    """
    if (group := module._get_fsdp_state()._fsdp_param_group) is None:
        return
    for each in group.fsdp_params:
        if each._module_info.module in rounded:
            each.init_dtype_attrs = partial(_with_policy, each.init_dtype_attrs, _ROUNDED)
    module.register_forward_pre_hook(partial(_keep_gradient_dtypes, group))  # after the gather
    group.post_backward = partial(_reduce_all, group, group.post_backward, may_rest)


def _with_policy(init: Any, policy: MixedPrecisionPolicy, _: MixedPrecisionPolicy) -> None:
    init(policy)


def _keep_gradient_dtypes(group: Any, *_: Any) -> None:
    """Have the gradients of several passes through a rounded weight add up in float32."""
    for each in group.fsdp_params:
        if each.param_dtype and each.unsharded_param.grad_dtype != each.orig_dtype:
            each.unsharded_param.grad_dtype = each.orig_dtype


def _reduce_all(group: Any, reduce: Any, may_rest: bool, *args: Any) -> None:
    """Reduce unused parameters too, so that every rank sends a message of the same size."""
    wholes = [getattr(each, "_unsharded_param", None) for each in group.fsdp_params]
    # Zeros for a resting expert would take as much memory and traffic as its gradients.
    used = any(whole is not None and whole.grad is not None for whole in wholes)
    rests = may_rest and not used and group._partial_reduce_output is None
    for each, whole in () if rests else zip(group.fsdp_params, wholes, strict=True):
        if whole is not None and whole.requires_grad and whole.grad is None:
            whole.grad = torch.zeros(whole.shape, dtype=each.orig_dtype, device=whole.device)
    reduce(*args)
