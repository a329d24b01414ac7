"""How a stock diffusers pipeline samples as a card does, and the code that calls it."""

import logging
from collections.abc import Sequence

from ..base.expert_files import LORA_FILES
from ..base.model_folders import LORA_FILE
from ..cards.card import ModelCard
from ..models.base import Denoiser
from ..models.diffusers_family import DiffusersFamily, StockSampling
from ..models.encoders import Encoders
from ..sampling.samplers import FewStepSampler, FlowSampler
from ..sampling.scheduler import SchedulerSampler

logger = logging.getLogger(__name__)


def loading_line(source: str, sampling: StockSampling) -> str:
    """The line that makes `pipe`, whose first arguments are `source`."""
    absent = "".join(f", {part}=None" for part in sampling.absent_parts)
    return f"pipe = DiffusionPipeline.from_pretrained({source}{absent}, dtype=dtype).to(device)"


def stock_sampling(card: ModelCard, model: Denoiser, encoders: Encoders | None) -> StockSampling:
    sampler, (_, *size) = card.build_sampler(), model.shape
    if encoders:
        size = [*map(encoders.pixel_frames, size[:-2]), *(n * encoders.factor for n in size[-2:])]
    # Not at one step, where some schedulers divide by zero.
    released = isinstance(sampler, FlowSampler) and sampler.shift == 1 and sampler.steps > 1
    if isinstance(sampler, SchedulerSampler):
        scheduler, levels, released = sampler.prepared(model, model.shape), [], True
    else:
        scheduler, levels = None, sampler.levels(model, model.shape)
    if isinstance(sampler, FlowSampler) and not model.has_levels(levels):
        logger.warning(
            "The stock pipeline takes whole timesteps, and this model's shift puts its steps "
            "between them, so their samples will differ. For the same samples, add "
            "`round_levels: true` to the `sampler` of its card."
        )
    w = sampler.guidance
    optional = card.family.optional_parts if isinstance(card.family, DiffusersFamily) else ()
    return StockSampling(
        steps=len(levels) or sampler.steps,
        scheduler=scheduler,
        levels=levels,
        on_released_levels=released,
        stochastic=sampler.method == "stochastic",
        guidance=w[0] if isinstance(w, tuple) else w,
        guidance_2=w[1] if isinstance(w, tuple) else None,
        negative_prompt=card.negative_prompt,
        size=tuple(size),
        distilled=isinstance(sampler, FewStepSampler),
        absent_parts=tuple(filter(encoders.lacks, optional)) if encoders else (),
    )


def snippet(
    family: DiffusersFamily,
    model: Denoiser,
    sampling: StockSampling,
    adapters: bool,
    loading: Sequence[str] = (),
) -> str:
    """The code of a README. `loading` is an import, then the lines that make `pipe`."""
    loading = loading or (
        "from diffusers import DiffusionPipeline",
        loading_line("folder", sampling),
    )
    lines = [
        "import torch",
        loading[0],
        "",
        'folder = "."  # this folder',
        'device, dtype = "cpu", torch.float32  # on a GPU: "cuda", torch.bfloat16',
        *loading[1:],
    ]
    if adapters:
        lines.append(f'pipe.load_lora_weights(folder, weight_name="{LORA_FILE}")')
    if adapters and model.boundary is not None:
        second = f'weight_name="{LORA_FILES["low"]}", load_into_transformer_2=True'
        lines += ["pipe.load_lora_weights(", f"    folder, {second}", ")"]
    before, call = family.stock_call(model, sampling)
    call = [f"    {argument}," for argument in (*call, "generator=torch.manual_seed(0)")]
    if model.makes_video:
        return "\n".join([*lines, *before, "videos = pipe(", *call, ").frames"])
    if model.makes_sound:
        return "\n".join([*lines, *before, "clips = pipe(", *call, ").audios"])
    saving = 'images[0].save("sample.png")'
    return "\n".join([*lines, *before, "images = pipe(", *call, ").images", saving])
