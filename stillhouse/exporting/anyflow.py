"""A flow map that was trained from Wan, as diffusers' AnyFlowPipeline.

That transformer is Wan's, with the time embedding (1 - gate) time(sigma) + gate delta(sigma - r).
Ours is time(sigma) + interval_proj(features(sigma - r)), which it can compute exactly. The two
layouts share one file of weights, and each has a small one of its own.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base import files, model_folders, reading
from ..base.extras import need
from ..cards.card import ModelCard
from ..cards.dependency_copies import copy_encoders
from ..cards.saved import SavedModel
from ..models.adapted import arguments
from ..models.diffusers_family import StockSampling
from ..models.encoders import folder_of
from ..models.sigma_end import FREQUENCIES, LAYER
from ..models.wan.family import WanFamily
from ..models.wan.stock import TEXT_LENGTH
from ..models.weights import write_weights
from ..sampling.flow_map import FlowMapSampler
from .stock import snippet, stock_sampling

_GATE = 0.5  # by which weights divide without rounding
_TIME, _DELTA = "condition_embedder.time_embedder.linear_2", "condition_embedder.delta_embedder"
_SHARED, _THEIRS = (f"diffusion_pytorch_model-0000{n}-of-00002.safetensors" for n in (1, 2))
_THEIR_INDEX = "diffusion_pytorch_model.safetensors.index.json"
_OURS, _OUR_INDEX = "stillhouse.safetensors", "stillhouse.index.json"
_ENCODERS = ("tokenizer", "text_encoder", "vae")


class _AnyFlow(WanFamily):
    def stock_call(self, model: Any, sampling: StockSampling) -> tuple[list[str], list[str]]:
        sizes = zip(("num_frames", "height", "width"), sampling.size, strict=True)
        call = ['["a red apple"]', *(f"{name}={size}" for name, size in sizes)]
        call.append(f"sigmas={[round(level, 8) for level in sampling.levels]}")
        if model.text_length != TEXT_LENGTH:
            call.append(f"max_sequence_length={model.text_length}")
        return [], call


def anyflow_runs(saved: SavedModel, model: Any) -> bool:
    """Whether a model is a dense Wan flow map of text alone, with a VAE and our frequencies."""
    card = saved.card
    return (
        isinstance(card.family, WanFamily)
        and isinstance(card.build_sampler(), FlowMapSampler)
        and model.additions().keys() == {f"{LAYER}.weight"}
        and not (model.causal or model.first_frame)
        and model.config.freq_dim % (4 * FREQUENCIES) == 0
        and model.width >= 2 * FREQUENCIES
        and bool(saved.encoders and saved.encoders.has_vae)
    )


def write_anyflow(saved: SavedModel, model: Any, folder: Path) -> tuple[ModelCard, str]:
    """Write the pipeline, with any adapters merged. Return its card, and the code that calls it."""
    card, diffusers, part = saved.card, need("diffusers"), folder / "transformer"
    assert card.encoders
    copy_encoders(folder_of(card.encoders), folder, leave=(part.name, "scheduler"))
    diffusers.FlowMapEulerDiscreteScheduler().save_pretrained(folder / "scheduler")
    kind, source = (
        diffusers.AnyFlowTransformer3DModel,
        reading.read_json(folder / model_folders.INDEX),
    )
    version = {"_diffusers_version": diffusers.__version__}
    index = {"_class_name": "AnyFlowPipeline", **version, **{n: source[n] for n in _ENCODERS}}
    index["scheduler"] = ["diffusers", "FlowMapEulerDiscreteScheduler"]
    files.write_json(
        folder / model_folders.INDEX, index | {part.name: ["diffusers", kind.__name__]}
    )

    shared = dict(saved.tensors())
    ours = {n: shared.pop(n) for n in (f"{_TIME}.weight", f"{_TIME}.bias", f"{LAYER}.weight")}
    theirs = _embedders(ours, model.config.freq_dim)
    for name, tensors in {_SHARED: shared, _OURS: ours, _THEIRS: theirs}.items():
        write_weights(tensors.items(), part / name)
    for name, own, file in ((_OUR_INDEX, ours, _OURS), (_THEIR_INDEX, theirs, _THEIRS)):
        places = dict.fromkeys(shared, _SHARED) | dict.fromkeys(own, file)
        files.write_json(part / name, {"metadata": {}, "weight_map": places})
    config = arguments(kind, card.model_config["network"])
    config |= {"gate_value": _GATE, "deltatime_type": "t-r"}
    files.write_json(part / "config.json", {"_class_name": kind.__name__, **version, **config})

    code = snippet(_AnyFlow(), model, stock_sampling(card, model, saved.encoders), False)
    encoders, weights = replace(card.encoders, copy=str(folder)), str(part / _OUR_INDEX)
    return replace(card, checkpoint=weights, encoders=encoders, lora=None, base=None), code


def _embedders(ours: Mapping[str, Tensor], waves: int) -> dict[str, Tensor]:
    """AnyFlow's tensors for our time embedding, which has so many sinusoids.

    The first layer of its delta embedder picks out the sinusoids of `interval_features`, which
    lie evenly in the slower half of the cosines and of the sines.
    """
    layer = ours[f"{LAYER}.weight"].float()
    width, count = layer.shape
    slow = torch.arange(waves // 4, waves // 2, waves // (4 * FREQUENCIES))
    picks = torch.eye(waves)[torch.cat([slow, slow + waves // 2])]
    at_zero = layer[:, :FREQUENCIES].sum(dim=1) * F.silu(torch.ones(()))
    return {
        f"{_TIME}.weight": ours[f"{_TIME}.weight"] / (1 - _GATE),
        f"{_TIME}.bias": ours[f"{_TIME}.bias"] / (1 - _GATE),
        f"{_DELTA}.linear_1.weight": F.pad(picks, (0, 0, 0, width - count)),
        f"{_DELTA}.linear_1.bias": torch.zeros(width),
        f"{_DELTA}.linear_2.weight": F.pad(layer, (0, width - count)) / _GATE,
        f"{_DELTA}.linear_2.bias": -at_zero / _GATE,
    }
