"""The family `tts`: a text model that unmasks the tokens of speech, such as OmniVoice."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...base import model_folders
from ...base.links import Link
from ..audio_family import AudioFamily
from ..family import Release, register_family
from ..weights import Weights
from . import omnivoice
from .backbones import load_tokenizer

_STOCK_CODE = """from omnivoice import OmniVoice

model = OmniVoice.from_pretrained(".")  # this folder"""


@register_family("tts")
class TTSFamily(AudioFamily):
    task, network = "tts", "SpeechModel"
    large = True
    config_errors = (Exception,)  # transformers' checks raise many kinds
    stock_codec_folder = omnivoice.CODEC_FOLDER

    def recognises(self, folder: Path) -> bool:
        return model_folders.model_type(folder) == omnivoice.MODEL_TYPE

    def read_release(self, name: str, folder: Path) -> Release:
        return omnivoice.read_release(name, folder)

    def converted(self, config: Mapping[str, Any], path: Path) -> Weights | None:
        released = config.get("conventions") and self.recognises(path.parent)
        return omnivoice.split_tables(path, config["codebooks"]) if released else None

    def write_stock(
        self, model: Any, sampler: Mapping[str, Any], codec: Any, text: Link | None, folder: Path
    ) -> str | None:
        """Export for OmniVoice, if the model began as one of its checkpoints."""
        if not model.config.conventions:
            return None
        omnivoice.write_release(model, load_tokenizer(text, model.config.token_ids), folder)
        return _STOCK_CODE
