"""The scheduler and the call with which diffusers' WanPipeline samples as a card does.

That pipeline takes a count of steps, and no list. But a scheduler's shift and terminal stretch
bend an even grid in the same way as our shift does, so the two can be set to give our levels.
"""

from typing import Any

from ...base.extras import need
from ...cards.card import ModelCard
from ...sampling.samplers import FlowSampler
from ..base import Denoiser

_SHIFTS = (0.01, 30.0)  # within these, a larger one bends the scheduler's grid more
_TOLERANCE = 1e-5


def wan_scheduler(card: ModelCard, model: Denoiser) -> tuple[Any, bool]:
    """And whether a count of steps gives the card's levels. If not, it leaves a list as it is."""
    kind, sampler = need("diffusers").FlowMatchEulerDiscreteScheduler, card.build_sampler()
    levels, stochastic = sampler.levels(model), sampler.method == "stochastic"

    def tried(shift: float) -> tuple[Any, list[float]]:
        terminal = levels[-1] if len(levels) > 1 else None
        scheduler = kind(shift=shift, shift_terminal=terminal, stochastic_sampling=stochastic)
        scheduler.set_timesteps(len(levels))
        return scheduler, scheduler.sigmas[:-1].tolist()

    (low, high), middle = _SHIFTS, len(levels) // 2
    for _ in range(40 if len(levels) > 2 else 0):
        shift = (low * high) ** 0.5
        low, high = (shift, high) if tried(shift)[1][middle] < levels[middle] else (low, shift)
    scheduler, found = tried(low if len(levels) > 2 else 1.0)
    if all(abs(a - b) < _TOLERANCE for a, b in zip(found, levels, strict=True)):
        return scheduler, True
    return kind(stochastic_sampling=stochastic), False


def wan_call(
    card: ModelCard, model: Denoiser, size: tuple[int, ...]
) -> tuple[list[str], list[str]]:
    """The lines before the call, and its arguments. `size` is frames, height and width."""
    sampler, before = card.build_sampler(), []
    guidance = sampler.guidance if isinstance(sampler, FlowSampler) else 1.0
    if not wan_scheduler(card, model)[1]:
        sigmas = [round(level, 8) for level in sampler.levels(model)]
        before = [
            "set_timesteps = pipe.scheduler.set_timesteps  # this pipeline takes no list",
            "pipe.scheduler.set_timesteps = lambda _, device: set_timesteps(",
            f"    sigmas={sigmas}, device=device",
            ")",
        ]
    names = ("num_frames", "height", "width", "num_inference_steps", "guidance_scale")
    call = [f"{n}={v}" for n, v in zip(names, (*size, sampler.steps, guidance), strict=True)]
    if card.negative_prompt and guidance != 1:
        call.append(f"negative_prompt=[{card.negative_prompt!r}]")
    if (length := card.model_config.get("text_length", 512)) != 512:
        call.append(f"max_sequence_length={length}")
    return before, call
