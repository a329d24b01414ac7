"""Loads the inference pipeline for a model reference."""

import os
from collections.abc import Sequence

import torch

from ..base.devices import pick_device
from ..base.errors import UserError, unknown
from ..cards.card import ModelCard
from ..cards.exported_lora import check_exported_lora
from ..cards.references import Reference, resolve
from ..cards.saved import SavedModel
from ..cards.single_file import with_transformer
from ..cards.stray_loras import warn_of_stray_loras
from ..models.base import Denoiser
from ..models.lora_files import lora_path, read_lora
from ..models.weights import fill, materialise
from .audio import CodecPipeline, DecoderPipeline, load_audio
from .images import ImagePipeline
from .lm import LMPipeline
from .points import PointPipeline
from .sound_pipeline import SoundPipeline
from .speech import SpeechPipeline
from .videos import VideoPipeline

AnyPipeline = (
    ImagePipeline
    | VideoPipeline
    | SoundPipeline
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
    *,
    lora: str | os.PathLike[str] | None = None,
    transformer: str | os.PathLike[str] | None = None,
) -> AnyPipeline:
    """Load a model for inference: for a run, its best checkpoint or that at `step`.

    A list names the bands of one diffusion decoder. `transformer` is a single-file checkpoint that
    replaces the denoiser's weights, and `lora` a LoRA file to merge into them.
    """
    refs = [ref] if isinstance(ref, str) or not isinstance(ref, Sequence) else ref
    if not refs:
        raise UserError("load was given an empty list. Name at least one model.")
    models, target = [resolve(each, step) for each in refs], pick_device(device)
    dtype_name = str(dtype or "float32").removeprefix("torch.")
    if dtype_name not in _DTYPES:
        raise unknown("dtype", dtype_name, _DTYPES)
    saved, task = models[0], models[0].card.family.task
    if (lora, transformer) != (None, None) and task != "denoiser":
        raise UserError("lora and transformer apply to denoisers, such as models of images.")
    for name, file in (("lora", lora), ("transformer", transformer)):
        if not isinstance(file, str | os.PathLike | None) or file == "":
            raise UserError(f"{name} takes the path of one file, not {file!r:.80}.")
    if task in _GENERATORS and len(models) == 1:
        return _GENERATORS[task](saved, target, _DTYPES[dtype_name])
    if task != "denoiser" or len(models) > 1:
        return load_audio(models, target, _DTYPES[dtype_name])
    path = None if lora is None else lora_path(lora)
    warn_of_stray_loras(saved, "To apply one, give it as --lora FILE, or lora=FILE.", path)
    saved = saved if transformer is None else with_transformer(saved, transformer)
    if path:
        check_exported_lora(saved, path)
    adapter = read_lora(path, saved.card.family, saved.card.model_config) if path else None
    model = saved.empty()
    for parameter in model.parameters():  # and not the buffers, which hold a schedule
        parameter.data = parameter.data.to(_DTYPES[dtype_name])
    materialise(model, target)
    fill(model, adapter.merged(saved.tensors()) if adapter else saved.tensors(), saved.weights)
    pipe = _pipeline_of(model.requires_grad_(False).eval(), saved, target)
    if adapter and adapter.text:
        adapter.adapt_text_encoder(pipe._encoders.reader if pipe._encoders else {})
    return pipe


def _pipeline_of(
    model: Denoiser, saved: SavedModel, device: torch.device
) -> ImagePipeline | VideoPipeline | SoundPipeline | PointPipeline:
    if model.makes_sound:
        return SoundPipeline(model, saved, device)
    return _BY_AXES.get(len(model.shape), PointPipeline)(model, saved.card, device)
