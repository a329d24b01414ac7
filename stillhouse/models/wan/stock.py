"""diffusers' Wan pipelines: the index, the scheduler and the call that sample as a card does.

Those pipelines take a count of steps, and no list. But a scheduler's shift and terminal stretch
bend an even grid in the same way as our shift does, so the two can be set to give our levels.
"""

from collections.abc import Mapping
from typing import Any

import torch

from ...base.extras import need
from ..base import Denoiser
from ..diffusers_family import StockSampling

TEXT_LENGTH = 512  # the tokens that the releases read
_SHIFTS = (0.01, 30.0)  # within these, a larger one bends the scheduler's grid more
_TOLERANCE = 1e-5
_FROM_TEXT, _FROM_IMAGE = "WanPipeline", "WanImageToVideoPipeline"


def scheduler_for(sampling: StockSampling) -> tuple[Any, bool]:
    """A scheduler, and whether a count of steps gives the card's levels. Else it takes a list."""
    kind = need("diffusers").FlowMatchEulerDiscreteScheduler
    levels, stochastic = sampling.levels, sampling.stochastic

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


def index_for(
    sampling: StockSampling, model: Denoiser, source: Mapping[str, Any]
) -> dict[str, Any]:
    """The `model_index.json` for a model, whichever kind of pipeline its encoders come from."""
    way, index = model.first_frame, dict(source)
    either = bool(way and not way.as_channels)
    from_image = index.get("_class_name") == _FROM_IMAGE if either else bool(way)
    for name in ("image_encoder", "image_processor"):
        if not (way and way.embed_width):
            index.pop(name, None)
        if from_image:
            index.setdefault(name, [None, None])
    return index | {
        "_class_name": _FROM_IMAGE if from_image else _FROM_TEXT,
        "transformer_2": [None, None],
        "boundary_ratio": boundary_for(sampling, model),
        "expand_timesteps": either,
    }


def boundary_for(sampling: StockSampling, model: Denoiser) -> float | None:
    """The model's boundary, moved a little off any level that a scheduler may round across it."""
    if (boundary := model.boundary) is None:
        return None
    for level in torch.tensor(sampling.levels):
        if abs(level - boundary) < 2 * _TOLERANCE:
            return boundary + 4 * _TOLERANCE * (-1 if level >= boundary else 1)
    return boundary


def call_for(sampling: StockSampling, model: Denoiser) -> tuple[list[str], list[str]]:
    """The lines before the pipeline's call, and its arguments."""
    before, way, guidance = [], model.first_frame, sampling.guidance
    boundary = boundary_for(sampling, model)
    if way and not way.as_channels:  # `from_pipe` would round the layers that must stay in float32
        experts = "" if boundary is None else f", boundary_ratio={boundary}"
        before += [
            f"from diffusers import {_FROM_TEXT} as Pipeline  # {_FROM_IMAGE} takes image=",
            'parts = {k: v for k, v in pipe.components.items() if not k.startswith("image_")}',
            f"pipe = Pipeline(**parts, expand_timesteps=True{experts})",
        ]
    elif boundary != model.boundary:
        before.append(f"pipe.register_to_config(boundary_ratio={boundary})  # a step lies on it")
    if guidance == 1 and sampling.guidance_2 is not None:
        guidance += 1e-6  # at 1, the pipeline would guide neither expert
    if sampling.scheduler is None and not scheduler_for(sampling)[1]:
        before += [
            "set_timesteps = pipe.scheduler.set_timesteps  # this pipeline takes no list",
            "pipe.scheduler.set_timesteps = lambda _, device: set_timesteps(",
            f"    sigmas={[round(level, 8) for level in sampling.levels]}, device=device",
            ")",
        ]
    names = ("num_frames", "height", "width", "num_inference_steps", "guidance_scale")
    values = (*sampling.size, sampling.steps, guidance)
    prompt = "prompt=" * bool(way) + '["a red apple"]'  # where a picture may come first
    call = [prompt, *(f"{n}={v}" for n, v in zip(names, values, strict=True))]
    if sampling.guidance_2 is not None:
        call.append(f"guidance_scale_2={sampling.guidance_2}")
    if way and way.as_channels:
        before.append("from diffusers.utils import load_image")
        call.insert(0, 'load_image("first_frame.png")')
    if sampling.negative_prompt and guidance != 1:
        call.append(f"negative_prompt=[{sampling.negative_prompt!r}]")
    if model.text_length != TEXT_LENGTH:
        call.append(f"max_sequence_length={model.text_length}")
    return before, call
