"""Classifier-free guidance (Ho and Salimans, 2022, arXiv:2207.12598). w = 1 means none."""

from collections.abc import Callable

from torch import Tensor

from ..base.condition import Condition
from ..models.base import Denoiser

# From a batch's conditions to those that guidance steers away from. None: the model's own "none".
Negative = Callable[[Condition], Condition] | None


def guided(
    model: Denoiser, x: Tensor, sigma: Tensor, cond: Condition, w: float, negative: Negative = None
) -> Tensor:
    """The guided velocity, uncond + w (cond - uncond), from one pass."""
    if w == 1:
        velocity: Tensor = model(x, sigma, cond)
        return velocity
    both = with_negative(model, cond, negative)
    with_cond, without = model.under_two_conditions(x, sigma, both).chunk(2)
    return model.guide(with_cond, without, w)


def with_negative(model: Denoiser, cond: Condition, negative: Negative) -> Condition:
    """The rows of `cond`, followed by those that guidance steers away from."""
    return Condition.cat([cond, (negative or model.unconditional)(cond)])


def in_place_of_text(prompt: Callable[[], Condition]) -> Callable[[Condition], Condition]:
    """Make a `Negative` of one encoded prompt, which is computed only when it is needed."""
    return lambda cond: cond.replace(**prompt().expand(len(cond)).tensors)
