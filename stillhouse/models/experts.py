"""Two whole denoisers that divide the noise levels between them, as in Wan 2.2 A14B."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake

from ..base.condition import Condition
from ..base.expert_files import EXPERTS, Expert
from .base import Denoiser

# The attributes in which both experts must agree, and which the pair then has too.
_ALIKE = (
    *("shape", "size_multiple", "num_classes", "text_width", "text_length", "other_conditions"),
    *("null_is_empty_prompt", "first_frame", "sparsity", "lora_targets", "guides_below_one"),
)


class TwoExperts(Denoiser):
    """Sends each sample to `high` if its sigma is at least `boundary`, and otherwise to `low`.

    Any solver can train it. An expert that no sample reaches gets no gradient, and stays as it is.
    """

    boundary: float

    def __init__(self, high: Denoiser, low: Denoiser, boundary: float) -> None:
        super().__init__()
        self.high, self.low, self.boundary = high, low, boundary
        for name in _ALIKE:
            if getattr(high, name) != getattr(low, name):
                raise ValueError(f"its two experts differ in their {name}.")
            setattr(self, name, getattr(high, name))
        self._keep_in_fp32_modules = getattr(high, "_keep_in_fp32_modules", None)
        if (high.feature_count, high.feature_width) == (low.feature_count, low.feature_width):
            self.feature_count, self.feature_width = high.feature_count, high.feature_width

    @property
    def experts(self) -> dict[Expert, Denoiser]:
        return dict(zip(EXPERTS, (self.high, self.low), strict=True))

    @property
    def trained(self) -> list[Expert]:
        """The experts that are not frozen."""
        experts = self.experts.items()
        return [name for name, each in experts if any(p.requires_grad for p in each.parameters())]

    def repeated_blocks(self) -> Sequence[nn.Module]:
        return [*self.high.repeated_blocks(), *self.low.repeated_blocks()]

    def additions(self) -> dict[str, tuple[int, ...]]:
        experts = self.experts.items()
        return {f"{e}.{name}": s for e, each in experts for name, s in each.additions().items()}

    def initial_weights(self, seed: int) -> Iterator[tuple[str, Tensor]]:
        for expert, each in self.experts.items():
            yield from ((f"{expert}.{name}", t) for name, t in each.initial_weights(seed) or ())

    def forward(
        self,
        x: Tensor,
        sigma: Tensor,
        cond: Condition,
        *,
        features: list[Tensor] | None = None,
        anywhere: Callable[[list[bool]], Sequence[object]] = list,
        **options: Any,
    ) -> Tensor:
        """Predict each sample's velocity with its own expert.

        `anywhere` turns the experts that this rank needs into those that any rank does. A sharded
        expert must run on all ranks or on none, and on the same shapes.
        """
        if sigma.is_meta or is_fake(sigma):  # in a plan, where one expert stands for either
            high, needed = (
                sigma >= self.boundary,
                [e == [*self.trained, "high"][0] for e in EXPERTS],
            )
        else:
            high = sigma >= self.boundary
            needed = list(map(bool, anywhere(torch.stack([high.any(), ~high.all()]).tolist())))
        if not all(needed):
            expert = self.high if needed[0] else self.low
            velocity: Tensor = expert(x, sigma, cond, features=features, **options)
            return velocity

        def chosen(of_high: Tensor, of_low: Tensor) -> Tensor:
            if not of_high.numel():  # a feature that is not read
                return of_high
            return torch.where(high.view(-1, *[1] * (of_high.ndim - 1)), of_high, of_low)

        own = [None if features is None else copy.copy(features) for _ in EXPERTS]
        both = zip(self.experts.values(), own, strict=True)
        velocity = chosen(*(each(x, sigma, cond, features=f, **options) for each, f in both))
        if features is not None:
            features += list(map(chosen, own[0] or (), own[1] or ()))[len(features) :]
        return velocity

    def finish(self, x: Tensor, cond: Condition) -> Tensor:
        return self.low.finish(x, cond)


def run_experts_together(model: nn.Module, maximum: Callable[[list[bool]], Any]) -> None:
    """Have a sharded model run every expert that any rank needs. `maximum` is over all ranks."""
    if isinstance(model, TwoExperts):
        model.register_forward_pre_hook(
            lambda _, args, kwargs: (args, kwargs | {"anywhere": maximum}), with_kwargs=True
        )
