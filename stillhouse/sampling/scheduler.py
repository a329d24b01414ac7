"""Sampling with a scheduler of diffusers, in the loop of its pipelines."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..base.condition import Condition
from ..base.errors import UserError, unknown
from ..base.extras import need
from ..base.rng import CPU, Rng
from ..base.schema import Count, Fraction, Guidance
from ..models.adapted import arguments
from ..models.base import Denoiser
from .guidance import Negative, combined, for_guidance

_REMEDY = "Give the pipeline another scheduler, or write a card with `sampler: {method: euler}`."


@dataclass(frozen=True)
class SchedulerSampler:
    """Drives the scheduler that a pipeline was released with. Each call has a fresh one."""

    method: Literal["scheduler"]
    steps: Count
    guidance: Guidance
    scheduler: dict[str, Any]  # its scheduler_config.json, with `_class_name`
    boundary: Fraction = 0.0  # below this noise level, the release hands over to another expert

    @property
    def name(self) -> str:
        return str(self.scheduler.get("_class_name"))

    def __call__(
        self,
        model: Denoiser,
        shape: tuple[int, ...],
        cond: Condition,
        rng: Rng,
        negative: Negative = None,
    ) -> Tensor:
        scheduler = self.prepared(model, shape, rng.device)
        scale = getattr(scheduler, "scale_model_input", lambda x, _: x)
        noise = _NoiseFrom(lambda: model.later_noise(rng.normal(*shape)))
        if hasattr(scheduler, "noise_sampler"):
            scheduler.noise_sampler = _brownian_noise(scheduler.config, shape, rng)
        takes = inspect.signature(scheduler.step).parameters
        options = {key: value for key, value in model.step_options.items() if key in takes}
        both = for_guidance(model, cond, self.guidance, negative)
        guides = len(both) > len(cond)
        x: Tensor = rng.normal(*shape) * getattr(scheduler, "init_noise_sigma", 1.0)
        for t in scheduler.timesteps:
            output = model.stock_output(scale(x, t), t.expand(len(x)), both)
            if guides:
                with_cond, without = output.chunk(2)
                output = combined(model, with_cond, without, self.guidance, t / 1000)
            with self._explaining(), noise, torch.autocast(x.device.type, enabled=False):
                x = scheduler.step(output, t, x, **options, return_dict=False)[0]
        return model.finish(x, cond)

    def prepared(self, model: Denoiser, shape: tuple[int, ...], device: torch.device = CPU) -> Any:
        """Build the scheduler, with its timesteps for a sample of `shape`, or refuse it by name."""
        if self.boundary:
            raise UserError(
                "This is a high-noise expert alone, which is not a whole model: it cannot finish "
                f"a sample below the noise level {self.boundary:g}."
            )
        kind = self._kind()
        with self._explaining():
            scheduler = kind(**arguments(kind, self.scheduler))
            # A pipeline also reads keys that its scheduler does not take.
            scheduler.register_to_config(**self.scheduler)
            model.set_timesteps(scheduler, self.steps, shape, device)
        return scheduler

    def check_keys(self, keys: Iterable[str]) -> None:
        """Refuse any of these keys of its config that the scheduler does not take."""
        for key in keys:
            if key not in (names := inspect.signature(self._kind()).parameters):
                raise unknown(f"key of {self.name}", key, names)

    def _kind(self) -> Any:
        diffusers = need("diffusers")
        kind = getattr(diffusers, self.name, None)
        with self._explaining():
            # A class whose optional package is missing is a placeholder, and fails this too.
            if not (isinstance(kind, type) and issubclass(kind, diffusers.SchedulerMixin)):
                raise ValueError("the installed diffusers has no such scheduler, or cannot run it.")
            if "noise_sampler_seed" in inspect.signature(kind).parameters:
                raise ValueError("its noise would not follow a sample's seed.")
        return kind

    def adjusted(self, steps: int | None, guidance: Guidance | None) -> "SchedulerSampler":
        return replace(
            self,
            steps=self.steps if steps is None else steps,
            guidance=self.guidance if guidance is None else guidance,
        )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turn a scheduler's complaints about its settings into a short message."""
        try:
            yield
        except (ValueError, TypeError, AttributeError, IndexError, NotImplementedError) as error:
            reason = " ".join(str(error).split()).rstrip(".")
            raise UserError(
                f"Cannot sample with {self.name} at steps={self.steps}: {reason}.\n{_REMEDY}"
            ) from None


def _brownian_noise(config: Any, shape: tuple[int, ...], rng: Rng) -> Callable[..., Tensor]:
    """The noise of each step, for a scheduler that takes it from a Brownian path of its own.

    The steps of a path are independent, so only a pipeline's seed needs the path itself.
    """
    if not (batches := rng.stock_batches()):
        return lambda *_: rng.normal(*shape)
    kind = need("diffusers.schedulers.scheduling_dpmsolver_sde").BrownianTreeNoiseSampler
    ends = config.sigma_min, config.sigma_max
    paths = [(kind(torch.zeros(b.total, *shape), *ends, b.seed), b.rows) for b in batches]

    def noise(sigma: Tensor, following: Tensor) -> Tensor:
        with warnings.catch_warnings():  # the first and last steps pass the path's ends
            warnings.filterwarnings("ignore", module="torchsde")
            return torch.cat([path(sigma, following)[own.start : own.stop] for path, own in paths])

    return noise


class _NoiseFrom(TorchFunctionMode):
    """Answers a scheduler's calls for noise with `draw`, which knows each row's own seed.

    A `torch.Generator` could not do that for a part of a batch. A call with one is left alone.
    """

    def __init__(self, draw: Callable[[], Tensor]) -> None:
        super().__init__()
        self.draw = draw

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (torch.randn, torch.randn_like) and not (kwargs or {}).get("generator"):
            return self.draw()
        return func(*args, **(kwargs or {}))
