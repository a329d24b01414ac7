"""The model card: all that is needed to use saved weights."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from ..base import files
from ..base.errors import UserError
from ..base.layout import CARD, WEIGHTS
from ..base.schema import Natural, parse, plain
from ..sampling.samplers import FewStepSampler, FlowSampler, Sampler

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Parent:
    """A model that a run started from or learned from, pinned to exact weights."""

    reference: str
    step: Natural
    sha256: str


@dataclass(frozen=True, kw_only=True)
class ModelCard:
    format_version: int = FORMAT_VERSION
    name: str
    solver: str
    model_family: str
    model_config: dict[str, Any]
    classes: tuple[str, ...]
    sampler: dict[str, Any]
    checkpoint: str = WEIGHTS  # relative to the card's folder
    step: Natural = 0
    ema: bool = False
    parents: dict[str, Parent] = field(default_factory=dict)
    scores: dict[str, dict[str, float | None]] = field(default_factory=dict)

    def build_sampler(self) -> Sampler:
        if "sigmas" in self.sampler:
            return parse(FewStepSampler, self.sampler, "sampler.")
        return parse(FlowSampler, self.sampler, "sampler.")

    def write(
        self,
        folder: Path,
        weights: Path,
        step: int,
        ema: bool,
        scores: Mapping[str, Mapping[str, float]],
    ) -> None:
        card = replace(
            self,
            checkpoint=weights.relative_to(folder).as_posix(),
            step=step,
            ema=ema,
            scores={
                stage: {key: value for key, value in values.items() if key != "duration"}
                for stage, values in scores.items()
                if values
            },
        )
        text = yaml.safe_dump(plain(card), sort_keys=False, allow_unicode=True)
        files.write_text(folder / CARD, text)


def read_card(path: Path) -> ModelCard:
    data = files.read_yaml(path)
    files.check_version(path, data, FORMAT_VERSION)
    try:
        card = parse(ModelCard, data)
        card.build_sampler()
    except UserError as error:
        raise UserError(f"The model card {path} is broken.\n{error}") from None
    if card.model_config.get("num_classes") != len(card.classes):
        raise UserError(f"The model card {path} must list model_config.num_classes classes.")
    return card
