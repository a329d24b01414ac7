"""All that solvers and samplers know about a network."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ..base import first_frame as picture
from ..base.condition import Condition
from ..base.schema import Guidance
from .causal import Causality
from .weights import Weights

Takes = Literal["classes", "text", "nothing"]  # as its condition


class Features(list[Tensor]):
    """A list for `features=` that names the ones to be read. A network may leave others empty."""

    def __init__(self, read: Collection[int]) -> None:
        super().__init__()
        self.read = read


def is_read(features: list[Tensor], number: int) -> bool:
    return not isinstance(features, Features) or number in features.read


class Network(nn.Module):
    """A single-device network that a builder can adapt, shard and fill from outside."""

    lora_targets: tuple[str, ...] = ()  # the layers that LoRA adapts by default

    def repeated_blocks(self) -> Sequence[nn.Module]:
        """The modules that are each checkpointed, compiled and sharded on their own.

        By default they are the members of this network's `nn.ModuleList`s, which may nest.
        """
        lists = (child for child in self.children() if isinstance(child, nn.ModuleList))
        return [block for each in lists for block in _members(each)]

    def initial_weights(self, seed: int) -> Weights | None:
        """Yield fresh weights one at a time, so that a sharded model never exists whole.

        None, the default, keeps the weights that the constructor draws.
        """
        return None

    def additions(self) -> dict[str, tuple[int, ...]]:
        """The shapes of parameters that the released architecture lacks. They start at zero."""
        return {}


class Denoiser(Network):
    """A network that predicts the flow's velocity, noise - data, in float32.

    The constructor sets the attributes below, and nothing changes them afterwards. The default
    methods describe a network that was trained on the flow's own path.
    """

    shape: tuple[int, ...]  # of a sample, unless a call asks for another
    size_multiple: int | None = None  # it runs at such heights and widths; None: at `shape` alone
    max_sides: Sequence[int] | None = None  # the largest height and width that it has positions for
    lengths: tuple[int, ...] = ()  # if set, it makes sounds [D, frames], of these rising lengths
    num_classes = 0  # if set, it takes `label`, whose value `num_classes` means "no class"
    text_width = 0  # if set, it takes `text` and `text_mask`
    text_length: int | None = None  # the most tokens that it reads
    other_conditions: Mapping[str, tuple[int, ...]] = {}  # that come with a text, and their shapes
    null_is_empty_prompt = False  # "no text" is the encoded empty prompt, and not zeros
    guides_below_one = True  # towards the negative prompt; if not, such a guidance means none
    # If set, it takes a guidance scale as the condition `guidance` [B], and this is the usual one.
    embedded_guidance: float | None = None
    caches_text = False  # if set, `forward` takes a `TextCache` as `cache=`
    feature_count = 0  # the features that `forward` can give,
    feature_width = 0  # and their width
    time_embedding_name: str | None = None  # of the module that embeds sigma, as [B, width]
    takes_sigma_end = False  # `forward` does, for a mean velocity; `sigma_end.py` adds that
    has_forward_mode = False  # torch's forward-mode derivatives pass through it
    first_frame: picture.FirstFrame | None = None  # if set, its clips can start from a picture
    boundary: float | None = None  # if set, one expert serves sigma >= it, and another the rest
    causal: Causality | None = None  # if set, `forward` takes `clean=`, and sigmas [B, F]
    sparsity: float | None = None  # of its attention; if set, `forward` takes `sparsity=` too
    step_options: Mapping[str, Any] = {}  # that the stock pipeline offers a scheduler's `step`

    @property
    def takes(self) -> Takes:
        return "text" if self.text_width else "classes" if self.num_classes else "nothing"

    @property
    def makes_video(self) -> bool:
        return len(self.shape) == 4

    @property
    def makes_sound(self) -> bool:
        return bool(self.lengths)

    def forward(
        self, x: Tensor, sigma: Tensor, cond: Condition, *, features: list[Tensor] | None = None
    ) -> Tensor:
        """Predict the velocity at `x` [B, ...], whose noise levels are `sigma` [B].

        Only a network with a `feature_count` is given `features`, to which it appends that many
        tensors [B, L, feature_width].
        """
        raise NotImplementedError

    def under_two_conditions(self, x: Tensor, sigma: Tensor, both: Condition) -> Tensor:
        """Predict the velocities [2B, ...] at `x` [B, ...] under each half of `both`."""
        velocities: Tensor = self(torch.cat([x, x]), sigma.repeat(2), both)
        return velocities

    def unconditional(self, cond: Condition) -> Condition:
        """The condition that means "none", for each row of `cond`: "no class", or else zeros.

        A picture to start from stays.
        """
        none = cond.map(torch.zeros_like).replace(**picture.tensors_in(cond))
        return none.replace(label=none["label"] + self.num_classes) if self.num_classes else none

    def guides_at(self, w: Guidance) -> bool:
        """Whether classifier-free guidance at the scale `w` changes anything."""
        if isinstance(w, tuple):  # with a scale for each expert
            return any(map(self.guides_at, w))
        return w > 1 or (w < 1 and self.guides_below_one)

    def guide(self, with_cond: Tensor, without: Tensor, w: float) -> Tensor:
        """Combine a conditional and an unconditional velocity, at the guidance scale `w`."""
        return torch.lerp(without, with_cond, w)

    def levels(self, steps: int, shape: Sequence[int]) -> list[float]:
        """The descending sigmas at which its own sampler would make a sample of `shape`."""
        return [1 - i / steps for i in range(steps)]

    def nearest_level(self, sigma: float) -> float:
        """Round `sigma` to the nearest level that the stock pipeline supports."""
        return sigma

    def has_levels(self, sigmas: Sequence[float]) -> bool:
        """Whether the stock pipeline supports each of `sigmas` as it is."""
        return all(self.nearest_level(sigma) == sigma for sigma in sigmas)

    def start(self, noise: Tensor, sigma: float) -> Tensor:
        """The point at `sigma` that stands for pure noise."""
        return noise

    def finish(self, x: Tensor, cond: Condition) -> Tensor:
        """Put into a scheduler's result any part of the sample that `cond` gives."""
        return x

    def later_noise(self, noise: Tensor) -> Tensor:
        """Reorder a sampler's second or later draw of noise as the stock pipeline would use it."""
        return noise

    def set_timesteps(
        self, scheduler: Any, steps: int, shape: Sequence[int], device: torch.device
    ) -> None:
        """Set up a scheduler of diffusers as the stock pipeline does, or raise a ValueError."""
        if (kind := scheduler.config.get("prediction_type")) not in (None, "flow_prediction"):
            raise ValueError(f"its prediction_type is {kind!r}, and this model predicts a flow.")
        if steps == 1 and scheduler.config.get("shift_terminal"):  # which would divide by zero
            scheduler.register_to_config(shift_terminal=None)
        scheduler.set_timesteps(steps, device=device, **self.schedule(scheduler, steps, shape))
        scheduler.set_begin_index(0)

    def schedule(self, scheduler: Any, steps: int, shape: Sequence[int]) -> dict[str, Any]:
        """What else the stock pipeline passes to the scheduler's `set_timesteps`."""
        return {}

    def stock_output(self, x: Tensor, timestep: Tensor, cond: Condition) -> Tensor:
        """Predict what that scheduler steps on, from its own `x` [B, ...] and `timestep` [B].

        `cond` has B rows, or 2B for an output [2B, ...] under each half.
        """
        predict = self if len(cond) == len(x) else self.under_two_conditions
        output: Tensor = predict(x, timestep / 1000, cond)
        return output


def _members(module: nn.Module) -> list[nn.Module]:
    """The modules inside a container, which has no `forward` of its own; or else the module."""
    if not isinstance(module, nn.ModuleList | nn.ModuleDict):
        return [module]
    return [member for child in module.children() for member in _members(child)]
