"""The model card: all that is needed to use saved weights.

Its paths are relative in a file, so that a folder can move, and absolute in memory.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from ..base import files, hub, reading
from ..base.errors import UserError, unknown
from ..base.layout import CARD, WEIGHTS
from ..base.links import PRETRAINED, Link
from ..base.schema import Natural, Positive, parse, plain
from ..models.family import FAMILIES, ModelFamily
from ..models.lora import Lora
from ..sampling.causal import CausalFlowSampler, CausalSampler
from ..sampling.flow_map import FlowMapSampler
from ..sampling.samplers import FewStepSampler, FlowSampler, RoundedFlowSampler, Sampler
from ..sampling.scheduler import SchedulerSampler

FORMAT_VERSION = 1

_PRESETS = Path(__file__).parent.parent / "config" / "model"
_SAMPLER = {"method": "euler", "steps": 32, "shift": 1.0, "guidance": 1.0}


@dataclass(frozen=True)
class Parent:
    """A model that a run started from or learned from, pinned to exact weights."""

    reference: str
    step: Natural
    sha256: str
    license: str | None = None
    revision: str | None = None  # the commit, for a model on the hub


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    format_version: int = FORMAT_VERSION
    name: str
    solver: str | None = None
    model_family: str
    model_config: dict[str, Any]
    classes: tuple[str, ...] = ()
    sampler: dict[str, Any] = field(default_factory=dict)
    negative_prompt: str | None = None
    fix_prompts: bool | None = None  # if true, they pass through ftfy as in its pipeline
    trained_unconditional: bool | None = None  # false: its run never dropped a condition
    fps: Positive | None = None
    checkpoint: str = WEIGHTS
    step: Natural = 0
    ema: bool = False
    encoders: Link | None = None  # the pretrained pipeline or text encoder around it
    tokenizer: Link | None = None  # of a model of speech; with none, it reads bytes
    languages: tuple[str, ...] | None = None  # the ids that it was trained on, if they are known
    lora: Lora | None = None  # if set, the checkpoint holds adapters alone,
    base: Link | None = None  # and this is the model beneath them
    codec: Link | None = None  # whose codes it works on
    embedders: dict[str, str] | None = None  # by score, the model that it was measured through
    plugins: dict[str, str] | None = None  # behind its `family`, `solver` and `data`; only names
    license: str | None = None
    parents: dict[str, Parent] = field(default_factory=dict)  # a.b is the parent b of the parent a
    scores: dict[str, dict[str, float | None]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (self.lora is None) != (self.base is None):
            raise ValueError("lora and base must be given together.")

    @property
    def family(self) -> ModelFamily:
        if self.model_family not in FAMILIES and (plugin := (self.plugins or {}).get("family")):
            raise UserError(
                f"The model {self.name!r} needs the plug-in {plugin!r} for its family "
                f"{self.model_family!r}.\nPut that plug-in in $STILLHOUSE_HOME/plugins, or install "
                "its package."
            )
        return FAMILIES.find(self.model_family)

    def build_sampler(self) -> Sampler:
        if self.sampler.get("method") == "flow_map":
            return parse(FlowMapSampler, self.sampler, "sampler.")
        if "sigmas" in self.sampler:
            kind = CausalSampler if self.model_config.get("causal") else FewStepSampler
            return parse(kind, {"method": "stochastic"} | self.sampler, "sampler.")
        if self.has_scheduler:
            usual = {"steps": self.family.default_steps(self._scheduler), "guidance": 1.0}
            return parse(SchedulerSampler, usual | self.sampler, "sampler.")
        if "context_noise" in self.sampler and self.model_config.get("causal"):
            return parse(CausalFlowSampler, _SAMPLER | self.sampler, "sampler.")
        flow = RoundedFlowSampler if "round_levels" in self.sampler else FlowSampler
        return parse(flow, _SAMPLER | self.sampler, "sampler.")

    @property
    def has_scheduler(self) -> bool:
        """Whether it samples with a scheduler of diffusers."""
        return self.sampler.get("method") == "scheduler"

    @property
    def _scheduler(self) -> dict[str, Any]:
        config = self.sampler.get("scheduler")
        return config if isinstance(config, dict) else {}

    def without_scheduler(self) -> "ModelCard":
        """The same card, with Euler's steps in the place of any scheduler of diffusers."""
        if not self.has_scheduler:
            return self
        kept = {key: self.sampler[key] for key in ("steps", "guidance") if key in self.sampler}
        return replace(self, sampler=self.family.euler_sampler(self._scheduler) | kept)

    def with_paths(self, change: Callable[[str], str]) -> "ModelCard":
        def moved(link: Link | None) -> Link | None:
            return replace(link, copy=change(link.copy)) if link and link.copy else link

        return replace(
            self,
            checkpoint=change(self.checkpoint),
            encoders=moved(self.encoders),
            tokenizer=moved(self.tokenizer),
            base=moved(self.base),
            codec=moved(self.codec),
        )

    def stored_in(self, folder: Path) -> dict[str, Any]:
        """The card as a file in `folder` holds it, with relative paths."""

        def relative(path: str) -> str:
            if name := hub.cached_name(Path(path)):  # which is another place on another machine
                return PRETRAINED + name
            real = Path(path).parent.resolve() / Path(path).name
            return os.path.relpath(real, folder.resolve())

        data = plain(self.with_paths(relative))
        for parent in data["parents"].values():
            if parent["revision"] is None:
                del parent["revision"]
        return {key: value for key, value in data.items() if value is not None}

    def save(self, path: Path) -> None:
        data = self.stored_in(path.parent)
        files.write_text(path, yaml.safe_dump(data, sort_keys=False, allow_unicode=True))

    def write(
        self,
        folder: Path,
        weights: Path,
        step: int,
        ema: bool,
        scores: Mapping[str, Mapping[str, float]],
    ) -> None:
        kept = without_durations(scores)
        replace(self, checkpoint=str(weights), step=step, ema=ema, scores=kept).save(folder / CARD)


def without_durations(scores: Mapping[str, Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    return {
        stage: {key: value for key, value in values.items() if key != "duration"}
        for stage, values in scores.items()
        if values.keys() - {"duration"}
    }


def parse_card(data: Mapping[str, Any], folder: Path) -> ModelCard:
    """Check what a card's file in `folder` holds. `model_arch` names a `model_config` preset."""
    data = dict(data)
    if (arch := data.pop("model_arch", None)) is not None:
        family, preset = _preset(str(arch))
        changes = data.get("model_config") or {}
        data = {"model_family": family} | data
        data["model_config"] = preset | changes if isinstance(changes, dict) else changes
    if isinstance(classes := data.get("classes"), list):  # people write [0, 1] without quotes
        data["classes"] = [str(name) if type(name) is int else name for name in classes]
    card = parse(ModelCard, data)
    if card.model_family in FAMILIES and card.family.task == "denoiser":
        card.build_sampler()
    count = card.model_config.get("num_classes", len(card.classes))
    if not card.classes and isinstance(count, int):
        card = replace(card, classes=tuple(map(str, range(count))))
    if count != len(card.classes):
        raise UserError("`classes` must list model_config.num_classes classes.")

    def absolute(path: str) -> str:
        return os.path.normpath(folder.resolve() / Path(path).expanduser())

    return card.with_paths(absolute)


def _preset(name: str) -> tuple[str, dict[str, Any]]:
    """The family and the config of a DiT in the `model` group, shaped for the digits."""
    paths = {
        path.relative_to(_PRESETS).with_suffix("").as_posix(): path
        for path in files.yaml_files(_PRESETS / "dit")
    }
    path = paths.get(name) or paths.get(f"dit/{name}")
    if path is None:
        raise unknown("model_arch", name, paths)
    preset = reading.read_yaml(path)
    return preset.pop("family"), {"channels": 1, "image_size": [8, 8], "num_classes": 10} | preset
