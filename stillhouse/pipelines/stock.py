"""The scheduler and the call with which a stock diffusers pipeline samples as a card does."""

from typing import Any

from ..base.extras import need
from ..models.base import Denoiser
from ..sampling.samplers import FlowSampler
from .cards import ModelCard

LORA_FILE = "pytorch_lora_weights.safetensors"

_PATH = ("beta_start", "beta_end", "beta_schedule", "trained_betas", "num_train_timesteps")
_PATH_KEYS = (*_PATH, "prediction_type", "rescale_betas_zero_snr")


def scheduler_for(card: ModelCard) -> Any:
    """Each takes any list of levels, and leaves it as it is."""
    diffusers, stochastic = need("diffusers"), card.build_sampler().method == "stochastic"
    if card.model_family == "qwen_image":
        return diffusers.FlowMatchEulerDiscreteScheduler(stochastic_sampling=stochastic)
    released = card.model_config["scheduler"]
    path = {"beta_start": 1e-4, "beta_end": 0.02, "beta_schedule": "linear", "steps_offset": 1}
    path |= {key: released[key] for key in _PATH_KEYS if key in released}
    if stochastic:  # so large a scaling takes its boundary condition out
        return diffusers.LCMScheduler(**path, timestep_scaling=1e6)
    return diffusers.DPMSolverMultistepScheduler(**path, solver_order=1)  # DDIM's step


def snippet(card: ModelCard, model: Denoiser, factor: int) -> str:
    sampler = card.build_sampler()
    levels = sampler.levels(model)
    guidance = sampler.guidance if isinstance(sampler, FlowSampler) else 1.0
    lines = [
        "import torch",
        "from diffusers import DiffusionPipeline",
        "",
        'folder = "."  # this folder',
        "pipe = DiffusionPipeline.from_pretrained(folder)",
    ]
    if card.lora:
        lines.append(f'pipe.load_lora_weights(folder, weight_name="{LORA_FILE}")')
    arguments = ['["a red apple"]', *(f"{side}={n * factor}" for side, n in _sides(model))]
    if card.model_family == "qwen_image":
        arguments += [f"sigmas={[round(level, 8) for level in levels]}"]
        arguments += [f"true_cfg_scale={guidance}", *['negative_prompt=" "'] * (guidance != 1)]
    else:
        nearest: Any = model.nearest_timestep
        timesteps = list(dict.fromkeys(map(nearest, levels)))
        arguments += [f"timesteps={timesteps}", f"guidance_scale={guidance}"]
    if card.model_family == "unet":
        lines.append("set_timesteps = pipe.scheduler.set_timesteps  # this pipeline takes no list")
        lines.append(f"pipe.scheduler.set_timesteps = lambda _: set_timesteps({arguments[-2]})")
        arguments = ["batch_size=1"]
    arguments.append("generator=torch.manual_seed(0)")
    call = ["images = pipe(", *(f"    {argument}," for argument in arguments), ").images"]
    return "\n".join([*lines, *call, 'images[0].save("sample.png")'])


def _sides(model: Denoiser) -> list[tuple[str, int]]:
    return list(zip(("height", "width"), model.shape[1:], strict=True))
