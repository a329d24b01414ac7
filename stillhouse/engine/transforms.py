"""What is done to a single-device model from outside. None of it renames a parameter."""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Literal

import torch
from torch import nn
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

from ..base.errors import UserError, unknown
from .offload import fetch_weights, offload_inputs

Recompute = Literal[False, True, "selective"]

_ATTENTION = ("aten::_scaled_dot_product_", "flex_attention")  # how the kernels' names begin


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


def autocast_layers(model: nn.Module) -> set[nn.Module]:
    """The layers whose weights autocast rounds, but for those that diffusers keeps in float32."""
    kept = set(getattr(model, "_keep_in_fp32_modules", None) or ())
    return {
        module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | nn.Conv2d) and kept.isdisjoint(name.split("."))
    }


def store_as_autocast_would(layers: Iterable[nn.Module]) -> None:
    """Keep frozen layers in the bfloat16 that they run in: half the memory, the same numbers."""
    for layer in layers:
        layer.to(torch.bfloat16)


def wrap_blocks(
    blocks: Sequence[nn.Module],
    *,
    compile: bool,
    recompute: Recompute,
    offload_activations: bool = False,
    fetch_to: torch.device | None = None,
) -> None:
    """Compile blocks, have them recompute their activations, and offload what they keep.

    Recomputation goes outside, since a graph break inside a compiled checkpoint would leave all of
    it eager. Only selective recomputation goes inside: from outside it cannot see the kernels.
    With `fetch_to`, the blocks' weights are on the host, and visit that device.
    """
    if recompute == "selective":
        recompute_all_but_attention(blocks)
    if compile:
        compile_blocks(blocks)
    if fetch_to:
        fetch_weights(blocks, fetch_to)
    if recompute is True:
        recompute_activations(blocks)
    if recompute and offload_activations:
        offload_inputs(blocks)


def recompute_activations(blocks: Iterable[nn.Module]) -> None:
    for block in blocks:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False)


def recompute_all_but_attention(blocks: Iterable[nn.Module]) -> None:
    """Recompute activations, but keep the output of self-attention, which costs most to make."""
    contexts = partial(create_selective_checkpoint_contexts, _keep_self_attention)

    def wrapped(forward: Callable[..., Any]) -> Callable[..., Any]:
        def selective(*args: Any, **kwargs: Any) -> Any:
            if not torch.is_grad_enabled():  # a sampler's pass may write to its cache
                return forward(*args, **kwargs)
            return checkpoint(forward, *args, use_reentrant=False, context_fn=contexts, **kwargs)

        return selective

    for block in blocks:
        block.forward = wrapped(block.forward)


def _keep_self_attention(context: Any, operator: Any, *args: Any, **_: Any) -> CheckpointPolicy:
    """Save attention's output, unless it has fewer keys than queries, as with a short text."""
    if operator.name().startswith(_ATTENTION) and args[1].shape[-2] >= args[0].shape[-2]:
        return CheckpointPolicy.MUST_SAVE
    return CheckpointPolicy.PREFER_RECOMPUTE


def allow_variants(shapes: int) -> None:
    """Raise the compiler's limits for so many shapes. Beyond them, it would stop compiling."""
    # Each role, with gradients or without, at each micro-batch size, is a variant of its own.
    config = torch._dynamo.config
    config.recompile_limit = max(config.recompile_limit, 32 * shapes)
    config.accumulated_recompile_limit = max(config.accumulated_recompile_limit, 256 * shapes)


def compile_blocks(blocks: Iterable[nn.Module]) -> None:
    """Compile each block. Blocks of one class share kernels, so depth adds no compile time."""
    from .onednn import OneDNNMatmulPass, onednn_is_quicker  # the compiler is slow to import

    allow_variants(shapes=1)
    options: dict[str, Any] = {}
    if onednn_is_quicker():
        options["post_grad_custom_post_pass"] = OneDNNMatmulPass()
    for block in blocks:
        # Static shapes: otherwise the kernels depend on the order of calls, which a resume changes.
        block.forward = torch.compile(block.forward, dynamic=False, options=options)
