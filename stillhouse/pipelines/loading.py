"""Loads the inference pipeline for a model reference."""

from collections.abc import Sequence

import torch

from ..base.devices import pick_device
from ..base.errors import UserError, unknown
from ..cards.card import ModelCard
from ..cards.references import Reference, resolve
from ..models.weights import fill, materialise
from .audio import CodecPipeline, DecoderPipeline, load_audio
from .images import ImagePipeline
from .lm import LMPipeline
from .points import PointPipeline
from .speech import SpeechPipeline
from .videos import VideoPipeline

AnyPipeline = (
    ImagePipeline
    | VideoPipeline
    | PointPipeline
    | CodecPipeline
    | DecoderPipeline
    | LMPipeline
    | SpeechPipeline
)

_GENERATORS: dict[str, type[LMPipeline | SpeechPipeline]] = {
    "audio_lm": LMPipeline,
    "tts": SpeechPipeline,
}
_BY_AXES: dict[int, type[ImagePipeline | VideoPipeline]] = {3: ImagePipeline, 4: VideoPipeline}
_DTYPES = {name: getattr(torch, name) for name in ("float32", "bfloat16", "float16", "float64")}


def load(
    ref: Reference | ModelCard | Sequence[Reference | ModelCard],
    step: int | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
) -> AnyPipeline:
    """Load a model for inference: for a run, its best checkpoint or that at `step`.

    A list names the bands of one diffusion decoder.
    """
    refs = [ref] if isinstance(ref, str) or not isinstance(ref, Sequence) else ref
    if not refs:
        raise UserError("load was given an empty list. Name at least one model.")
    models, target = [resolve(each, step) for each in refs], pick_device(device)
    dtype_name = str(dtype or "float32").removeprefix("torch.")
    if dtype_name not in _DTYPES:
        raise unknown("dtype", dtype_name, _DTYPES)
    saved, task = models[0], models[0].card.family.task
    if task in _GENERATORS and len(models) == 1:
        return _GENERATORS[task](saved, target, _DTYPES[dtype_name])
    if task != "denoiser" or len(models) > 1:
        return load_audio(models, target, _DTYPES[dtype_name])
    model = saved.empty()
    for parameter in model.parameters():  # and not the buffers, which hold a schedule
        parameter.data = parameter.data.to(_DTYPES[dtype_name])
    materialise(model, target)
    fill(model, saved.tensors(), saved.weights)
    kind = _BY_AXES.get(len(model.shape), PointPipeline)
    return kind(model.requires_grad_(False).eval(), saved.card, target)
