"""Classifier-free guidance (Ho and Salimans, 2022, arXiv:2207.12598). w = 1 means none."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.errors import UserError
from ..base.schema import Guidance
from ..models.base import Denoiser
from .path import per_sample

# From a batch's conditions to those that guidance steers away from. None: the model's own "none".
Negative = Callable[[Condition], Condition] | None


def guided(
    model: Denoiser,
    x: Tensor,
    sigma: Tensor,
    cond: Condition,
    w: Guidance,
    negative: Negative = None,
) -> Tensor:
    """The guided velocity, uncond + w (cond - uncond), from one pass."""
    both = for_guidance(model, cond, w, negative)
    if len(both) == len(cond):
        velocity: Tensor = model(x, sigma, both)
        return velocity
    with_cond, without = model.under_two_conditions(x, sigma, both).chunk(2)
    return combined(model, with_cond, without, w, sigma)


def combined(
    model: Denoiser, with_cond: Tensor, without: Tensor, w: Guidance, sigma: Tensor
) -> Tensor:
    """Guide at the scale `w`, or for a pair, at that of the expert which serves each `sigma`."""
    if not isinstance(w, tuple):
        return model.guide(with_cond, without, w)
    assert model.boundary is not None
    high, low = (model.guide(with_cond, without, scale) for scale in w)
    return torch.where(per_sample(sigma >= model.boundary, high), high, low)


def with_second_scale(w: Guidance, second: float | None, model: Denoiser, key: str) -> Guidance:
    """Give the low-noise expert a scale of its own, which the user has set as `key`."""
    if model.boundary is None and (second is not None or isinstance(w, tuple)):
        raise UserError(f"{key} is for a low-noise expert, and this model has none. Leave it out.")
    first = w[0] if isinstance(w, tuple) else w
    return w if second is None else first if first == second else (first, second)


def for_guidance(model: Denoiser, cond: Condition, w: Guidance, negative: Negative) -> Condition:
    """The conditions of a pass at the guidance `w`: as many rows as `cond`, or twice as many.

    A model that embeds its guidance is told `w`, unless there is a `negative` to steer away from.
    """
    if model.embedded_guidance is not None and negative is None and not isinstance(w, tuple):
        return cond.replace(guidance=torch.full((len(cond),), float(w), device=cond["text"].device))
    return with_negative(model, cond, negative) if model.guides_at(w) else cond


def with_negative(model: Denoiser, cond: Condition, negative: Negative) -> Condition:
    """The rows of `cond`, followed by those that guidance steers away from."""
    return Condition.cat([cond, (negative or model.unconditional)(cond)])


def in_place_of_text(prompt: Callable[[], Condition]) -> Callable[[Condition], Condition]:
    """Make a `Negative` of one encoded prompt, which is computed only when it is needed."""
    return lambda cond: cond.replace(**prompt().expand(len(cond)).tensors)
