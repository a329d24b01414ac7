"""The sizes of the released models that the recipes name, so that a plan downloads nothing."""

from pathlib import Path
from typing import Any

from ..base import hub, reading
from ..base.errors import UserError
from ..base.schema import plain
from ..builders.audio.codecs import architecture
from ..cards.card import ModelCard
from ..config.compose import compose
from ..config.config_files import options, own_files
from ..config.defaults import shipped
from ..models.audio_family import RVQConfig
from ..models.family import FAMILIES
from ..models.musicgen.network import LMConfig

_TEXT_MODELS: dict[str, dict[str, Any]] = {  # as much of their config.json as bears on size
    "google-t5/t5-small": {"d_model": 512},
    "google-t5/t5-base": {"d_model": 768},
    "google-t5/t5-large": {"d_model": 1024},
    "sentence-transformers/all-MiniLM-L6-v2": {"hidden_size": 384},
    "Qwen/Qwen3-0.6B": {
        **{"model_type": "qwen3", "vocab_size": 151_936, "hidden_size": 1024, "head_dim": 128},
        **{"intermediate_size": 3072, "num_hidden_layers": 28},
        **{"num_attention_heads": 16, "num_key_value_heads": 8},
    },
}
_MUSICGEN = {"small": "small", "medium": "medium", "large": "large", "melody": "medium"}
_MELODY_FRAMES = 235
CODEC_OF_MUSICGEN = "facebook/encodec_32khz"


def released_card(name: str) -> ModelCard | None:
    """A card for a released model, or None if its size is not known without a download."""

    def card(family: str, config: dict[str, Any], **sampler: Any) -> ModelCard:
        return ModelCard(name=name, model_family=family, model_config=config, sampler=sampler)

    presets = (each for each in options("model") if _pretrained_of(each) == name)
    cfg: Any = next((compose([f"model={each}"]).cfg for each in presets), None)
    for family in FAMILIES.values():
        keys = cfg.model if cfg and cfg.model.family == family.name else None
        if known := family.published(name, keys):
            return card(family.name, known[0], **known[1])
    if name in ("facebook/encodec_24khz", CODEC_OF_MUSICGEN):
        own = shipped(f"model/seanet/{name[-5:]}")
        rvq = RVQConfig(**shipped("solver/compression")["rvq"], **own["rvq"])
        return card("seanet", architecture(own["model"]).config(own["sample_rate"], 1, rvq))
    if size := _MUSICGEN.get(name.removeprefix("facebook/musicgen-"), ""):
        own = shipped(f"model/lm/{size}")
        sizes = (own["width"], own["depth"], own["heads"], 4 * own["width"], own["text_encoder"])
        melody = _MELODY_FRAMES if name.endswith("melody") else None
        config = LMConfig(32_000, 1, 2048, 4, *sizes, text_width(own["text_encoder"]), melody)
        return card("musicgen", plain(config))
    return None


def _pretrained_of(preset: str) -> str | None:
    name = f"model/{preset}"
    return None if name in own_files() else shipped(name).get("pretrained")


def at_hand(name: str) -> Path:
    """The folder of a model that is local, or in the hub's cache."""
    if (path := Path(name).expanduser()).is_dir():
        return path
    if hub.is_id(name) and (cached := hub.cached(name)):
        return cached
    raise UserError(
        f"The size of {name} is not known: it is no folder, and not in the hub's cache. Run "
        "`stillhouse fetch` with the same overrides first."
    )


def text_model(name: str) -> dict[str, Any]:
    return dict(_TEXT_MODELS.get(name) or reading.read_json(at_hand(name) / "config.json"))


def text_width(name: str) -> int:
    config = text_model(name)
    if not (width := config.get("d_model") or config.get("hidden_size")):
        raise UserError(f"The config.json of {name} gives neither d_model nor hidden_size.")
    return int(width)
