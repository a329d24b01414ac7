"""Classifier-free guidance (Ho and Salimans, 2022, arXiv:2207.12598). w = 1 means none."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..base.condition import Condition
from ..models.base import Denoiser

# From a batch's conditions to those that guidance steers away from. None: the model's own "none".
Negative = Callable[[Condition], Condition] | None


def guided(
    model: Denoiser, x: Tensor, sigma: Tensor, cond: Condition, w: float, negative: Negative = None
) -> Tensor:
    """The guided velocity, uncond + w (cond - uncond), from one pass."""
    both = for_guidance(model, cond, w, negative)
    if len(both) == len(cond):
        velocity: Tensor = model(x, sigma, both)
        return velocity
    with_cond, without = model.under_two_conditions(x, sigma, both).chunk(2)
    return model.guide(with_cond, without, w)


def for_guidance(model: Denoiser, cond: Condition, w: float, negative: Negative) -> Condition:
    """The conditions of a pass at the guidance `w`: as many rows as `cond`, or twice as many.

    A model that embeds its guidance is told `w`, unless there is a `negative` to steer away from.
    """
    if model.embedded_guidance is not None and negative is None:
        return cond.replace(guidance=torch.full((len(cond),), float(w), device=cond["text"].device))
    return with_negative(model, cond, negative) if model.guides_at(w) else cond


def with_negative(model: Denoiser, cond: Condition, negative: Negative) -> Condition:
    """The rows of `cond`, followed by those that guidance steers away from."""
    return Condition.cat([cond, (negative or model.unconditional)(cond)])


def in_place_of_text(prompt: Callable[[], Condition]) -> Callable[[Condition], Condition]:
    """Make a `Negative` of one encoded prompt, which is computed only when it is needed."""
    return lambda cond: cond.replace(**prompt().expand(len(cond)).tensors)
