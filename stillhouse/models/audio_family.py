"""The base of the audio families: codecs, and the models that work on their codes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..base import files, model_folders, reading
from ..base.errors import UserError
from ..base.extras import need
from ..base.layout import WEIGHTS
from ..base.links import Link
from ..base.schema import Count, Decay, Fraction, Natural, parse
from .family import FAMILIES, ModelFamily, Release, Task
from .weights import write_weights

CODECS: tuple[Task, ...] = ("codec", "frozen_codec")  # the tasks that encode and decode
_WEIGHT_NORM = {"weight_g": "original0", "weight_v": "original1"}  # as torch once named them
_STOCK_CODE = """import torch
from transformers import AutoModel

model = AutoModel.from_pretrained(".")  # this folder
codes = model.encode(torch.zeros(1, 1, {0})).audio_codes
wav = model.decode(audio_codes=codes).audio_values"""


@dataclass(frozen=True)
class RVQConfig:
    n_q: Count
    bins: Count
    q_dropout: bool
    decay: Decay
    kmeans_iters: Natural
    dead_share: Fraction


class AudioFamily(ModelFamily):
    """A family whose `network.py` may need the audio extra, and is imported on first use."""

    network: str  # the class, in `network.py` beside the family's module
    large = False  # it is built on the meta device, and may be sharded
    stock_codec_folder = ""  # in its makers' layout; by default the codec shares the model's file
    config_errors: tuple[type[Exception], ...] = (TypeError, ValueError)  # of its constructor

    def network_class(self) -> Any:
        package = type(self).__module__.rpartition(".")[0]
        return getattr(need(".network", package, extra="audio"), self.network)

    def build(self, config: Mapping[str, Any], seed: int = 0) -> Any:
        """Construct the network with fresh weights on the CPU, or a large one without memory."""
        network = self.network_class()
        settings = parse(network.Settings, config, "model_config.")
        with torch.random.fork_rng(devices=[]), torch.device("meta" if self.large else "cpu"):
            torch.default_generator.manual_seed(seed)
            with self.explaining(*self.config_errors):
                return network(settings)

    def empty(self, config: Mapping[str, Any]) -> Any:
        return self.build(config)

    def inner_codec(self, weights: Path) -> tuple[str, Release] | None:
        """The family and the release of a codec that shares this model's file, if one does."""
        return None

    def write_stock(
        self, model: Any, sampler: Mapping[str, Any], codec: Any, text: Link | None, folder: Path
    ) -> str | None:
        """Export in the layout of its makers' library, and return code that uses it, or else None.

        `text` leads to its text encoder or tokenizer.
        """
        return None


class ReleasedCodecFamily(AudioFamily):
    """A codec that transformers has a class for."""

    model_type: str  # in its config.json
    config_errors = (Exception,)  # transformers' checks raise many kinds

    def recognises(self, folder: Path) -> bool:
        return model_folders.model_type(folder) == self.model_type

    def read_release(self, name: str, folder: Path) -> Release:
        return Release(codec_config(reading.read_json(folder / "config.json")), weights_in(folder))

    def tensor_name(self, stored: str) -> str | None:
        layer, _, kind = stored.rpartition(".")
        if kind == "masked_spec_embed":  # a HuBERT's, which only its own training uses
            return None
        if kind in _WEIGHT_NORM:
            return f"{layer}.parametrizations.weight.{_WEIGHT_NORM[kind]}"
        return stored


class StockCodecFamily(ReleasedCodecFamily):
    """A codec that runs as transformers' own model, and is exported as it was released."""

    task: Task = "codec"
    extractor = "DacFeatureExtractor"  # its class in transformers

    def model_keys(self, config: Mapping[str, Any]) -> dict[str, Any]:
        return {}

    def write_stock(
        self, model: Any, sampler: Mapping[str, Any], codec: Any, text: Link | None, folder: Path
    ) -> str:
        write_weights(model.state_dict().items(), folder / WEIGHTS)
        files.write_json(folder / "config.json", model.settings.network)
        extractor = getattr(need("transformers"), self.extractor)
        extractor(sampling_rate=model.sample_rate, hop_length=model.hop).save_pretrained(folder)
        return _STOCK_CODE.format(model.sample_rate)


def codec_config(network: Mapping[str, Any]) -> dict[str, Any]:
    """A card's `model_config` for the `config.json` of a codec of transformers."""
    return {"network": {key: value for key, value in network.items() if key[:1] != "_"}}


def weights_in(folder: Path) -> Path:
    if (weights := model_folders.weights_in(folder)) is None:
        raise UserError(f"Found no weights in {folder}.")
    return weights


def audio_family(name: str) -> AudioFamily:
    if not isinstance(family := FAMILIES.find(name), AudioFamily):
        raise UserError(f"A {name} model is not for audio.")
    return family


def audio_model(family: str, config: Mapping[str, Any], seed: int = 0) -> Any:
    return audio_family(family).build(config, seed)
