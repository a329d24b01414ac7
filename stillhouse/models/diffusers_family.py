"""The base of the families that wrap diffusers' classes: their releases, prompts and exports."""

import inspect
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..base import model_folders, reading
from ..base.errors import UserError
from ..base.extras import need
from ..base.schema import parse
from .adapted import AdaptedConfig
from .family import ModelFamily, Release
from .lora import from_diffusers

# A pipeline with one of these is another model than the one that its denoiser's class suggests.
_TELLING_PARTS = {
    *("text_encoder_2", "transformer_2", "vqvae", "controlnet", "bert", "prior", "processor"),
    *("vae", "text_encoder"),
}


@dataclass(frozen=True)
class StockSampling:
    """How a card samples, which its exported pipeline must repeat."""

    steps: int
    scheduler: Any  # the card's own, if it has one; else the family makes one for the `levels`
    levels: list[float]
    on_released_levels: bool  # then a count of steps is all that a call needs
    stochastic: bool
    guidance: float
    negative_prompt: str | None
    size: tuple[int, ...]  # in pixels: any frames, then the height and the width
    guidance_2: float | None = None  # of a low-noise expert, if it has its own
    distilled: bool = False  # a student, which is never guided
    absent_parts: tuple[str, ...] = ()  # the family's `optional_parts` that this pipeline lacks


class DiffusersFamily(ModelFamily):
    """A family whose `network.py` subclasses a model of diffusers. It imports that on first use."""

    network: str  # our class, in `network.py` beside the family's module
    denoiser_class: str  # diffusers' class that it adapts,
    part = "transformer"  # and its name in a pipeline
    further_denoisers: tuple[str, ...] = ()  # the parts that hold other experts, if there are any
    pipeline_class: str
    only_that_class = False  # other pipelines have the same parts, and use them in other ways
    optional_parts: tuple[str, ...] = ()  # of `encoder_parts`; diffusers needs None for each
    releases: Mapping[str, dict[str, Any]] = {}  # the configs of hub ids, for a plan
    steps, guidance = 50, 1.0  # of the stock pipeline
    loads_lora = True  # the stock pipeline has `load_lora_weights`
    stock_noise = True
    exported_classes: tuple[str, ...] = ()  # other denoisers that we export with its encoders

    @property
    def sampler(self) -> dict[str, Any]:
        """Euler's steps with the stock pipeline's settings, as a card gives them."""
        return {"method": "euler", "steps": self.steps, "guidance": self.guidance}

    def default_steps(self, scheduler: Mapping[str, Any]) -> int:
        return self.steps

    def euler_sampler(self, scheduler: Mapping[str, Any]) -> dict[str, Any]:
        return self.sampler

    def default_guidance(self, config: Mapping[str, Any]) -> float:
        """The guidance of the stock pipeline, for a network of this config."""
        return self.guidance

    def published(self, name: str, model: Any) -> tuple[dict[str, Any], dict[str, Any]] | None:
        if (config := self.releases.get(name)) is None:
            return None
        return config, self.sampler | {"guidance": self.default_guidance(config)}

    def other_settings(self, folder: Path) -> dict[str, Any]:
        """What the network's `Settings` need to know of the other parts of a pipeline."""
        return {}

    def scheduler_changes(self, index: Mapping[str, Any]) -> dict[str, Any]:
        """What the pipeline with this `model_index.json` changes in its scheduler's config."""
        return {}

    def build(self, config: Mapping[str, Any]) -> Any:
        package = type(self).__module__.rpartition(".")[0]
        network = getattr(need(".network", package), self.network)
        settings = parse(getattr(network, "Settings", AdaptedConfig), config, "model_config.")
        with self.explaining(TypeError, NotImplementedError):
            return network(settings)

    def resized(self, config: dict[str, Any], shape: tuple[int, ...]) -> dict[str, Any]:
        return config | {"size": shape[1:]}

    def has_denoiser(self, components: Mapping[str, str]) -> bool:
        return components.get(self.part) == self.denoiser_class

    def recognises(self, folder: Path) -> bool:
        parts = model_folders.components(folder) if (folder / model_folders.INDEX).is_file() else {}
        wanted = _TELLING_PARTS.intersection(self.encoder_parts)
        found = _TELLING_PARTS.intersection(parts).difference(self.further_denoisers)
        if not (self.has_denoiser(parts) and found == wanted):
            return False
        return (
            not self.only_that_class or model_folders.pipeline_class(folder) == self.pipeline_class
        )

    def read_release(self, name: str, folder: Path) -> Release:
        network = model_folders.part(folder, self.part)
        paths = {
            "network": network / "config.json",
            "scheduler": model_folders.part(folder, "scheduler") / "scheduler_config.json",
        }
        if (weights := model_folders.weights_in(network)) is None:
            raise UserError(f"Found no weights in {network}.")
        config = {
            key: {k: v for k, v in reading.read_json(path).items() if not k.startswith("_")}
            for key, path in paths.items()
        }
        scheduler = {"_class_name": model_folders.components(folder).get("scheduler")}
        # Some keys default to minus infinity, which a run's strict JSON could not hold.
        scheduler |= {k: v for k, v in config["scheduler"].items() if v != -math.inf}
        scheduler |= self.scheduler_changes(reading.read_json(folder / model_folders.INDEX))
        config |= self.other_settings(folder)
        guidance = self.default_guidance(config)
        sampler = {"method": "scheduler", "guidance": guidance, "scheduler": scheduler}
        return Release(config, weights, sampler, has_encoders=bool(self.encoder_parts))

    def adapter_name(self, stored: str) -> str:
        """Rename a tensor of an exported adapter, which has diffusers' names."""
        return from_diffusers(stored.removeprefix(f"{self.part}."))

    def lora_options(self, network: Any) -> dict[str, Any]:
        """What the stock `load_lora_weights` passes to its `lora_state_dict`."""
        return {}

    def text_pipeline(self, parts: Mapping[str, Any], **settings: Any) -> Any:
        """A stock pipeline of these parts alone, for its `encode_prompt`."""
        kind = getattr(need("diffusers"), self.pipeline_class)
        needed = (
            p.name for p in inspect.signature(kind).parameters.values() if p.default is p.empty
        )
        return kind(**(dict.fromkeys(needed) | dict(parts) | settings))

    # Export.

    def stock_config(self, config: Mapping[str, Any], shape: Sequence[int]) -> dict[str, Any]:
        """The `config.json` of diffusers' model."""
        return {
            "_class_name": self.denoiser_class,
            "_diffusers_version": need("diffusers").__version__,
            **config["network"],
        }

    def stock_index(
        self, model: Any, sampling: StockSampling, source: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The `model_index.json` of an export, from that of the pipeline which has its encoders."""
        return {**source, "_class_name": self.pipeline_class}

    def stock_scheduler(self, config: Mapping[str, Any], sampling: StockSampling) -> Any:
        """The scheduler with which the stock pipeline takes the card's `levels`."""
        raise NotImplementedError

    def stock_call(self, model: Any, sampling: StockSampling) -> tuple[list[str], list[str]]:
        """The source of a call to the stock pipeline: the lines before it, and its arguments."""
        height, width = sampling.size
        call = ['["a red apple"]', f"height={height}", f"width={width}"]
        steps = self.steps_argument(model, sampling)
        return [], [*call, steps, *self.guidance_arguments(model, sampling)]

    def steps_argument(self, model: Any, sampling: StockSampling) -> str:
        raise NotImplementedError

    def guidance_arguments(self, model: Any, sampling: StockSampling) -> list[str]:
        call = [f"guidance_scale={sampling.guidance}"]
        if sampling.negative_prompt is not None:
            call.append(f"negative_prompt=[{sampling.negative_prompt!r}]")
        return call
