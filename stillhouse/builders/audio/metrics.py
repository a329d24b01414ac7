"""The measures of a run's reconstructions, or of its samples."""

from pathlib import Path
from typing import Any

import torch

from ...base import hub, model_folders
from ...base.devices import pick_device
from ...base.errors import UserError
from ...base.extras import need
from ...config.audio_schema import AudioRun, NoConfig, PretrainedConfig
from ...config.defaults import Node, section
from ...metrics.audio import SISNR, STOI, Measure, MelDistance, ViSQOL, ViSQOLConfig
from ...metrics.embedders import Clap, Classifier, WhisperFrames
from ...metrics.generated import FAD, ChromaCosine, KLDivergence, TextConsistency
from ...metrics.passt import PaSST
from ...metrics.tones import FollowsCaption
from ...metrics.words import Whisper, WordErrors
from ...models.encoders import loading
from ...models.weights import PICKLED

Device = str | torch.device | None

_AST = "audio-spectrogram-transformer"


def get_visqol(cfg: Node | ViSQOLConfig | None = None) -> ViSQOL:
    """Build the ViSQOL metric. `cfg` is the config's `metrics.visqol` section."""
    return ViSQOL(section(ViSQOLConfig, cfg or {}, "metrics.visqol", "domain/audio"))


def get_measures(cfg: AudioRun, device: torch.device) -> dict[str, list[Measure]]:
    """Build the reconstruction metrics of each stage.

    The slow ones are for `evaluate`, but fail now if they are unavailable.
    """
    wanted, quick = cfg.evaluate.metrics, [SISNR(), MelDistance()]
    quick += [STOI()] if wanted.stoi else []
    slow: list[Measure] = [get_visqol(cfg.metrics.visqol)] if wanted.visqol else []
    slow += [get_fad(cfg.metrics.fad, device)] if wanted.fad else []
    if wanted.wer:
        whisper = get_whisper(cfg.metrics.wer.model, device)
        slow += [WordErrors(whisper), WordErrors(whisper, of_originals=True)]
    return {"valid": quick, "evaluate": quick + slow}


def get_fad(cfg: Node | PretrainedConfig | None = None, device: Device = None) -> FAD:
    """Build the FAD metric, on a CLAP or a Whisper. `cfg` is the config's `metrics.fad` section."""
    return FAD(_embedder(_model_of(cfg, "fad"), pick_device(device), ("clap", "whisper")))


def get_kldiv(cfg: Node | PretrainedConfig | None = None, device: Device = None) -> KLDivergence:
    """Build the KL divergence metric. `cfg` is the config's `metrics.kld` section."""
    if names_a_file(name := _model_of(cfg, "kld")):
        return KLDivergence(PaSST(Path(name).expanduser(), pick_device(device)), epsilon=1e-6)
    return KLDivergence(_embedder(name, pick_device(device), (_AST,)))


def names_a_file(model: str) -> bool:
    """Whether a metric's model is a weights file, in place of a folder or a hub id."""
    return Path(model).suffix.lower() in (*PICKLED, ".ckpt", ".safetensors")


def get_text_consistency(
    cfg: Node | PretrainedConfig | None = None, device: Device = None
) -> TextConsistency:
    """Build the text consistency metric from `cfg`, the `metrics.text_consistency` section."""
    name = _model_of(cfg, "text_consistency")
    return TextConsistency(_embedder(name, pick_device(device), ("clap",)))


def get_chroma_cosine_similarity(cfg: Node | NoConfig | None = None) -> ChromaCosine:
    """Build the chroma cosine metric. `cfg`, the `metrics.chroma_cosine` section, has no keys."""
    section(NoConfig, cfg or {}, "metrics.chroma_cosine", "domain/audio")
    return ChromaCosine()


def get_generation_measures(cfg: AudioRun, melody: bool, device: torch.device) -> list[Measure]:
    """Build the metrics of generated audio, for the `evaluate` stage.

    Their models load now, so that none fails after training.
    """
    wanted = cfg.evaluate.metrics
    builders = {"fad": get_fad, "kld": get_kldiv, "text_consistency": get_text_consistency}
    measures: list[Measure] = [FollowsCaption()] if cfg.datasource.kind == "tones" else []
    measures += [ChromaCosine()] if wanted.chroma_cosine or melody else []
    for name, build in builders.items():
        try:
            measures += [build(getattr(cfg.metrics, name), device)] if getattr(wanted, name) else []
        except UserError as error:
            raise UserError(f"metrics.{name}.model: {error}") from None
    return measures


def _model_of(cfg: Node | PretrainedConfig | None, metric: str) -> str:
    return section(PretrainedConfig, cfg or {}, f"metrics.{metric}", "domain/audio").model


def _embedder(name: str, device: torch.device, kinds: tuple[str, ...]) -> Any:
    library, (folder, _) = need("transformers", extra="audio"), hub.locate(name)
    if (kind := model_folders.model_type(folder)) not in kinds:
        raise UserError(f"{name} is a model of the type {kind}, and not {' or '.join(kinds)}.")
    auto = library.AutoModelForAudioClassification if kind == _AST else library.AutoModel
    with loading(folder):
        extractor = library.AutoFeatureExtractor.from_pretrained(folder)
        model, report = auto.from_pretrained(folder, output_loading_info=True)
        if report["missing_keys"]:
            raise ValueError(f"its weights lack {min(report['missing_keys'])}.")
        if kind == "clap":
            return Clap(
                name, extractor, model, device, library.AutoTokenizer.from_pretrained(folder)
            )
    if kind == "whisper":
        return WhisperFrames(name, extractor, model.encoder, device)
    return Classifier(name, extractor, model, device)


def get_whisper(name: str, device: torch.device) -> Whisper:
    library, (folder, _) = need("transformers", extra="audio"), hub.locate(name)
    with loading(folder):
        processor = library.WhisperProcessor.from_pretrained(folder)
        if processor.tokenizer.english_spelling_normalizer is None:
            raise ValueError("it lacks the tokenizer's normalizer.json.")
        model = library.WhisperForConditionalGeneration.from_pretrained(folder)
    return Whisper(processor, model.float().requires_grad_(False), device)
