"""LoRA files from elsewhere, read by diffusers' loaders, which know their formats and scales."""

import json
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import safe_open
from torch import Tensor, nn

from ..base import model_folders
from ..base.errors import UserError
from ..base.expert_files import Expert, by_expert
from ..base.extras import need
from ..base.layout import CARD
from ..data.skips import some_of
from .diffusers_family import DiffusersFamily
from .family import ModelFamily
from .weights import Weights, read_loose_weights

logger = logging.getLogger(__name__)

_METADATA = "lora_adapter_metadata"
# Of peft's config, the keys that shape and scale an adapter. Some others name modules to import.
_CONFIG_KEYS = (
    *("r", "lora_alpha", "rank_pattern", "alpha_pattern"),
    *("target_modules", "use_rslora", "lora_bias"),
)
_DROPPED = re.compile("unsupported|not support|not handle|filter out", re.IGNORECASE)


class Layer(NamedTuple):
    """One layer's change: `scale` times B A for its weight, and times `bias` for its bias."""

    scale: float
    down: Tensor  # A, [rank, in, ...]
    up: Tensor  # B, [out, rank, ...]
    bias: Tensor | None = None


@dataclass(frozen=True)
class LoraFile:
    path: Path
    layers: dict[str, Layer]  # of the denoiser, by name
    pipeline: Any  # the stock class that read it
    text: dict[str, Tensor]  # its tensors for text encoders,
    settings: dict[str, Any]  # and what the stock loader needs beside them

    def merged(self, weights: Weights) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in weights:
            path, _, kind = name.rpartition(".")
            if (layer := self.layers.get(path)) and kind == "weight":
                change = layer.up.flatten(1) @ layer.down.flatten(1)
                tensor = tensor.float() + layer.scale * change.view_as(tensor)
            elif layer and layer.bias is not None and kind == "bias":
                tensor = tensor.float() + layer.scale * layer.bias
            yield name, tensor

    def adapt_text_encoder(self, parts: Mapping[str, Any]) -> None:
        """Add the file's adapters to the text encoders among a pipeline's `parts`."""
        with _explaining(self.path):
            load = self.pipeline.load_lora_into_text_encoder
            for part, count in Counter(map(_part_of, self.text)).items():
                load(self.text, text_encoder=parts[part], prefix=part, **self.settings)
                _layers(parts[part].eval(), count)


def lora_path(given: str | os.PathLike[str]) -> Path:
    """The file that a user means by a LoRA: itself, or a folder's usual or only one."""
    path = Path(given).expanduser().absolute()
    if path.is_dir():
        found = sorted(p for p in path.glob("[!.]*") if p.suffix.lower() == ".safetensors")
        if len(found) > 1 and path / model_folders.LORA_FILE not in found:
            names = some_of([each.name for each in found])
            raise UserError(f"{path} holds several files, {names}. Name the LoRA among them.")
        path = found[0] if len(found) == 1 else path / model_folders.LORA_FILE
    if not path.is_file():
        raise UserError(
            f"Found no LoRA file {path}. For a run's, see `stillhouse export --adapter-only`."
        )
    return path


def read_lora(path: Path, family: ModelFamily, config: Mapping[str, Any]) -> LoraFile:
    """Read a LoRA for the network that `config` describes. All of its tensors must find a layer."""
    if not (isinstance(family, DiffusersFamily) and family.loads_lora):
        raise UserError(f"A {family.name} model takes no LoRA file: diffusers loads none for it.")
    if experts := family.experts(config):
        return _for_experts(path, family, experts)
    stored = read_loose_weights(path)
    _check_kind(path, stored)
    pipeline, network = getattr(need("diffusers"), family.pipeline_class), family.empty(config)
    for module in network.modules():  # peft puts an adapter on the device of its layer
        for name, empty in module.named_parameters(recurse=False):
            setattr(module, name, nn.Parameter(torch.zeros(()).expand(empty.shape), False))
    with _explaining(path):
        options = family.lora_options(network) | {"return_lora_metadata": True}
        with _warning_of_dropped_tensors(path):
            state, *alphas, _ = pipeline.lora_state_dict(stored, **options)
        settings = {"network_alphas": next(iter(alphas), None), "metadata": _metadata(path)}
        settings |= {"adapter_name": "default", "low_cpu_mem_usage": True}
        own = {k: v for k, v in state.items() if _part_of(k) == family.part}
        encoders = [p for p in pipeline._lora_loadable_modules if p.startswith("text_encoder")]
        text = {k: v for k, v in state.items() if _part_of(k) in encoders}
        if other := sorted(state.keys() - own.keys() - text.keys()):
            raise ValueError(f"{family.pipeline_class} has no place for its tensor {other[0]}.")
        if own:
            network.load_lora_adapter(own, family.part, **settings)
        elif not text:
            raise ValueError("it holds no adapter for this model.")
        return LoraFile(path, _layers(network, len(own)), pipeline, text, settings)


def _for_experts(
    path: Path, family: ModelFamily, experts: Mapping[Expert, Mapping[str, Any]]
) -> LoraFile:
    """Read an expert's LoRA, and any for the other expert beside it, as one."""
    own = {e: read_lora(file, family, experts[e]) for e, file in by_expert(path).items()}
    layers = {
        f"{e}.{name}": layer for e, file in own.items() for name, layer in file.layers.items()
    }
    return replace(next(iter(own.values())), path=path, layers=layers)


def _part_of(name: str) -> str:
    return name.partition(".")[0]


def _check_kind(path: Path, stored: Mapping[str, Tensor]) -> None:
    if not any("lora" in name for name in stored):
        raise UserError(f"{path} is not a LoRA: none of its tensors has `lora` in its name.")
    if any("dora_scale" in name or "lora_magnitude" in name for name in stored):
        raise UserError(f"{path} is a DoRA, which is not supported.")
    if path.with_name(CARD).exists() and any(".lora_A.default." in name for name in stored):
        raise UserError(
            f"{path} is a run's checkpoint, whose alpha only its card has. Name the run as the "
            "model, or write its LoRA with `stillhouse export --adapter-only`."
        )


def _metadata(path: Path) -> dict[str, Any] | None:
    """The config of the adapters that diffusers writes into a file's header."""
    if path.suffix.lower() != ".safetensors":
        return None
    with safe_open(path, framework="pt") as file:
        header = json.loads((file.metadata() or {}).get(_METADATA, "{}"))
    return {k: v for k, v in header.items() if k.rpartition(".")[2] in _CONFIG_KEYS} or None


def _layers(network: nn.Module, count: int) -> dict[str, Layer]:
    """The adapters that were loaded into a network, which must be `count` tensors in all."""
    layers = {}
    modules: Iterator[tuple[str, Any]] = network.named_modules()
    for name, module in modules:
        if "default" in getattr(module, "lora_A", ()):
            down, up = module.lora_A["default"], module.lora_B["default"]
            tensors = [t.detach() for t in (down.weight, up.weight, up.bias) if t is not None]
            if any(tensor.is_meta for tensor in tensors):
                raise ValueError(f"it lacks a part of the adapter of {name}.")
            if up.bias is not None and module.base_layer.bias is None:
                raise ValueError(f"it changes the bias of {name}, which has none.")
            count -= len(tensors)
            layers[name] = Layer(module.scaling["default"], *tensors)
    if count:
        raise ValueError(f"{count} of its tensors are for layers that this model lacks.")
    return layers


@contextmanager
def _warning_of_dropped_tensors(path: Path) -> Iterator[None]:
    """Warn of the tensors that diffusers' converters drop, which they only mention in a log."""

    def relay(record: logging.LogRecord) -> bool:
        if _DROPPED.search(message := record.getMessage()):
            reason = message.partition(". ")[0][:300]
            logger.warning("diffusers leaves out a part of %s: %s.", path, reason)
        return False

    theirs = logging.getLogger("diffusers.loaders.lora_conversion_utils")
    level = theirs.level
    theirs.setLevel(logging.INFO)
    theirs.addFilter(relay)
    try:
        yield
    finally:
        theirs.removeFilter(relay)
        theirs.setLevel(level)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    """Turn a loader's error into a short one, and keep it from drawing from torch's generator."""
    logs = need("diffusers").utils.logging
    level = logs.get_verbosity()
    logs.set_verbosity(logs.CRITICAL)  # it would log the error too, with a line for each tensor
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except UserError:
        raise
    except Exception as error:  # each format's converter has kinds of its own
        reason = " ".join(" ".join(str(error).splitlines()[:2]).split())[:300]
        reason = f"it lacks {reason}." if isinstance(error, KeyError) else reason
        raise UserError(f"The LoRA {path} does not fit this model: {reason}") from None
    finally:
        logs.set_verbosity(level)
