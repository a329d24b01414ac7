"""Muon (Jordan et al., 2024) for matrices, and AdamW for the rest.

Its steps are scaled to the size of AdamW's (Liu et al., 2025, arXiv:2502.16982), so that one rate
serves both.

`torch.optim.Muon` (2.13) would give other results: it always orthogonalises in bfloat16, which most
CPUs only emulate. It also refuses all but 2-D parameters, so convolutions too, takes them one at a
time, and cannot skip a step on the device.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, distribute_tensor

from ..base.rng import send
from ..models.weights import whole

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ITERATIONS = 5
_ADAM_RMS = 0.2
_STACK_VALUES = 1 << 24

Shape = tuple[int, ...] | None  # None: not a matrix


def orthogonalised(matrices: Tensor) -> Tensor:
    """Bring the singular values of `matrices` [N, rows, columns] near to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ
    x: Tensor = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _in_stacks(alike: dict[Shape, list[Tensor]]) -> Iterator[tuple[Shape, list[Tensor]]]:
    for shape, parameters in alike.items():
        size = max(_STACK_VALUES // math.prod(shape or ()), 1)
        yield from ((shape, parameters[i : i + size]) for i in range(0, len(parameters), size))


def _unless(skip: Tensor | None, new: Sequence[Tensor], old: Sequence[Tensor]) -> list[Tensor]:
    return [a if skip is None else torch.where(skip, b, a) for a, b in zip(new, old, strict=True)]


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if any(isinstance(target, DTensor) for target in targets):  # which has no `_foreach_copy_`
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)
    else:
        torch._foreach_copy_(targets, sources)


def _bias_corrections(beta: float, counts: list[int] | Tensor) -> Sequence[Any]:
    """Adam's 1 - beta^n for each count. In float32, the subtraction would lose most digits."""
    if isinstance(counts, Tensor):
        return (1 - torch.pow(beta, counts.double())).float().unbind()
    return [1 - beta**n for n in counts]


class Muon(torch.optim.Optimizer):
    """Muon for matrices and AdamW for other parameters. `betas[0]` is the momentum of both."""

    def __init__(
        self,
        groups: Iterable[Any],
        lr: float,
        betas: tuple[float, float],
        weight_decay: float,
        eps: float,
    ) -> None:
        super().__init__(
            groups, {"lr": lr, "betas": betas, "weight_decay": weight_decay, "eps": eps}
        )

    @torch.no_grad()
    def step(self, closure: None = None, skip: Tensor | None = None) -> None:  # type: ignore[override]
        """Take a step, unless the boolean scalar `skip` is true. The host never reads `skip`."""
        for group in self.param_groups:
            alike: dict[Shape, list[Tensor]] = defaultdict(list)
            for p in group["params"]:
                if p.grad is not None:
                    alike[tuple(p.shape) if p.ndim > 1 and len(p) > 1 else None].append(p)
            for shape, parameters in _in_stacks(alike):
                grads: list[Any] = [p.grad for p in parameters]
                means = self._slots(parameters, "exp_avg")
                grads = _unless(skip, grads, means)
                torch._foreach_lerp_(means, grads, 1 - group["betas"][0])
                if shape:
                    steps = self._muon(parameters, grads, means, group)
                else:
                    steps = self._adam(parameters, grads, means, group, skip)
                moved = torch._foreach_mul(parameters, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(moved, steps, alpha=-group["lr"])
                _copy(parameters, _unless(skip, moved, parameters))

    def _slots(self, parameters: list[Tensor], name: str) -> list[Tensor]:
        for p in parameters:
            if name not in self.state[p]:
                self.state[p][name] = torch.zeros_like(p)
        return [self.state[p][name] for p in parameters]

    def _muon(
        self, parameters: list[Tensor], grads: list[Tensor], means: list[Tensor], group: Any
    ) -> list[Tensor]:
        """Muon's steps. Every rank orthogonalises a whole sharded matrix, and keeps its part."""
        nesterov = torch._foreach_mul(grads, 1)  # torch 2.11 shards only the lerp that is in place
        torch._foreach_lerp_(nesterov, means, group["betas"][0])
        ahead = torch.stack([whole(each) for each in nesterov])
        matrices = orthogonalised(ahead.flatten(2))
        steps = (_ADAM_RMS * max(matrices.shape[1:]) ** 0.5 * matrices).reshape(ahead.shape)
        return [
            distribute_tensor(step, p.device_mesh, p.placements, src_data_rank=None)
            if isinstance(p, DTensor)
            else step
            for p, step in zip(parameters, steps, strict=True)
        ]

    def _adam(
        self,
        parameters: list[Tensor],
        grads: list[Tensor],
        means: list[Tensor],
        group: Any,
        skip: Tensor | None,
    ) -> list[Tensor]:
        (first, second), squares = group["betas"], self._slots(parameters, "exp_avg_sq")
        torch._foreach_lerp_(
            squares, _unless(skip, torch._foreach_mul(grads, grads), squares), 1 - second
        )
        counts = self._count(parameters, skip)
        scales = torch._foreach_div(squares, _bias_corrections(second, counts))
        torch._foreach_sqrt_(scales)
        torch._foreach_add_(scales, group["eps"])
        torch._foreach_mul_(scales, _bias_corrections(first, counts))
        return list(torch._foreach_div(means, scales))

    def _count(self, parameters: list[Tensor], skip: Tensor | None) -> list[int] | Tensor:
        """Count this step unless it is skipped, and return each parameter's number of steps.

        Only the device knows of a `skip`, so the number is then a tensor there, in the slot `step`.
        Otherwise it is an integer, in the slot `count`. A checkpoint may hold either.
        """
        states = [self.state[p] for p in parameters]
        if skip is None:
            for state in states:
                state["count"] = int(state.pop("step", state.get("count", 0))) + 1
            return [state["count"] for state in states]
        for state in states:
            if "step" not in state:
                state["step"] = skip.new_full((), state.pop("count", 0), dtype=torch.float32)
            state["step"] = send(state["step"], skip.device)  # it is restored on the CPU
        counts = torch.stack([state["step"] for state in states]) + ~skip
        torch._foreach_copy_([state["step"] for state in states], counts.unbind())
        return counts
