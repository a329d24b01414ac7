"""The measures of a run's reconstructions."""

import functools
from typing import Any

import torch

from ...base import hub
from ...base.extras import need
from ...metrics.audio import SISNR, STOI, Measure, MelDistance, ViSQOL, ViSQOLConfig
from ...metrics.words import Whisper, WordErrors
from ...pipelines.encoders import loading
from ..defaults import Node, section
from .schema import AudioRun


def get_visqol(cfg: Node | ViSQOLConfig | None = None) -> ViSQOL:
    """`cfg` is the config's `metrics.visqol` section."""
    return ViSQOL(section(ViSQOLConfig, cfg or {}, "metrics.visqol", "domain/audio"))


def get_measures(cfg: AudioRun, device: torch.device) -> dict[str, list[Measure]]:
    """By stage. The slow ones are for `evaluate`, but fail now if they cannot be had."""
    wanted, quick = cfg.evaluate.metrics, [SISNR(), MelDistance()]
    quick += [STOI()] if wanted.stoi else []
    slow: list[Measure] = [get_visqol(cfg.metrics.visqol)] if wanted.visqol else []
    if wanted.wer:
        whisper = get_whisper(cfg.metrics.wer.model, device)
        slow += [WordErrors(whisper), WordErrors(whisper, of_originals=True)]
    return {"valid": quick, "evaluate": quick + slow}


def get_whisper(name: str, device: torch.device) -> Whisper:
    library, (folder, _) = need("transformers", extra="audio"), hub.locate(name)
    with loading(folder):
        processor = library.WhisperProcessor.from_pretrained(folder)

    @functools.cache
    def load() -> tuple[Any, Any]:
        with loading(folder):
            model = library.WhisperForConditionalGeneration.from_pretrained(folder)
        return processor, model.float().requires_grad_(False).to(device)

    return Whisper(load)
