"""The scheduler and the call with which a stock diffusers pipeline samples as a card does."""

from typing import Any

from ..base.extras import need
from ..base.hub import LORA_FILE
from ..cards.card import ModelCard
from ..models.adapted import arguments
from ..models.base import Denoiser
from ..models.encoders import Encoders
from ..models.wan.stock import wan_call, wan_scheduler
from ..sampling.samplers import FlowSampler

_PATH = ("beta_start", "beta_end", "beta_schedule", "trained_betas", "num_train_timesteps")
_PATH_KEYS = (*_PATH, "prediction_type", "rescale_betas_zero_snr")


def _on_released_levels(card: ModelCard) -> bool:
    """Then a count of steps is all that a call needs. Qwen-Image's scheduler fails at one step."""
    sampler = card.build_sampler()
    return isinstance(sampler, FlowSampler) and sampler.shift == 1 and sampler.steps > 1


def scheduler_for(card: ModelCard, model: Denoiser) -> Any:
    """On the released levels, or else one that takes any list and leaves it as it is."""
    if card.model_family == "wan":
        return wan_scheduler(card, model)[0]
    diffusers, stochastic = need("diffusers"), card.build_sampler().method == "stochastic"
    released = card.model_config["scheduler"]
    if card.model_family == "qwen_image":
        flow = diffusers.FlowMatchEulerDiscreteScheduler
        own = _on_released_levels(card)
        return flow(**arguments(flow, released)) if own else flow(stochastic_sampling=stochastic)
    if _on_released_levels(card):
        unclipped = {"clip_sample": False, "thresholding": False, "set_alpha_to_one": True}
        return diffusers.DDIMScheduler(**arguments(diffusers.DDIMScheduler, released) | unclipped)
    path = {"beta_start": 1e-4, "beta_end": 0.02, "beta_schedule": "linear", "steps_offset": 1}
    path |= {key: released[key] for key in _PATH_KEYS if key in released}
    if stochastic:  # so large a scaling takes its boundary condition out
        return diffusers.LCMScheduler(**path, timestep_scaling=1e6)
    return diffusers.DPMSolverMultistepScheduler(**path, solver_order=1)  # DDIM's step


def snippet(card: ModelCard, model: Denoiser, encoders: Encoders | None) -> str:
    sampler, family = card.build_sampler(), card.model_family
    guidance = sampler.guidance if isinstance(sampler, FlowSampler) else 1.0
    lines = [
        "import torch",
        "from diffusers import DiffusionPipeline",
        "",
        'folder = "."  # this folder',
        'device, dtype = "cpu", torch.float32  # on a GPU: "cuda", torch.bfloat16',
        "pipe = DiffusionPipeline.from_pretrained(folder, dtype=dtype).to(device)",
    ]
    if card.lora:
        lines.append(f'pipe.load_lora_weights(folder, weight_name="{LORA_FILE}")')
    height, width = (side * (encoders.factor if encoders else 1) for side in model.shape[-2:])
    if family == "wan" and encoders:
        frames = encoders.pixel_frames(model.shape[1])
        before, call = wan_call(card, model, (frames, height, width))
        call = ['["a red apple"]', *call, "generator=torch.manual_seed(0)"]
        return "\n".join(
            [*lines, *before, "videos = pipe(", *(f"    {a}," for a in call), ").frames"]
        )
    steps = _steps(card, model)
    call = ['["a red apple"]', f"height={height}", f"width={width}", steps]
    if family == "qwen_image":
        call += [
            f"true_cfg_scale={guidance}",
            *[f"negative_prompt=[{card.negative_prompt or ' '!r}]"] * (guidance != 1),
        ]
    elif family == "text_unet":
        call.append(f"guidance_scale={guidance}")
        call += [f"negative_prompt=[{card.negative_prompt!r}]"] * bool(card.negative_prompt)
    elif _on_released_levels(card):
        call = ["batch_size=1", steps]
    else:
        lines.append("set_timesteps = pipe.scheduler.set_timesteps  # this pipeline takes no list")
        lines.append(f"pipe.scheduler.set_timesteps = lambda _: set_timesteps({steps})")
        call = ["batch_size=1"]
    lines += ["images = pipe(", *(f"    {a}," for a in [*call, "generator=torch.manual_seed(0)"])]
    return "\n".join([*lines, ").images", 'images[0].save("sample.png")'])


def _steps(card: ModelCard, model: Denoiser) -> str:
    levels = card.build_sampler().levels(model)
    if _on_released_levels(card):
        return f"num_inference_steps={len(levels)}"
    if card.model_family == "qwen_image":
        return f"sigmas={[round(level, 8) for level in levels]}"
    nearest: Any = model.nearest_timestep
    return f"timesteps={list(dict.fromkeys(map(nearest, levels)))}"
