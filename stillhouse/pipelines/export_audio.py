"""An audio model as a folder that needs nothing else. transformers loads a SEANet codec from it."""

from dataclasses import replace
from pathlib import Path

from ..base import files
from ..base.extras import need
from ..base.layout import CARD, WEIGHTS
from ..base.rng import CPU
from ..models.weights import write_weights
from .audio import load_audio_model
from .cards import ModelCard
from .readme import readme
from .saved import SavedModel

_STOCK_CODE = """import torch
from transformers import EncodecModel

model = EncodecModel.from_pretrained(".")  # this folder
wav = torch.zeros(1, model.config.audio_channels, model.config.sampling_rate)
codes = model.encode(wav, bandwidth=model.config.target_bandwidths[-1]).audio_codes[0]"""


def write_audio_model(saved: SavedModel, folder: Path) -> None:
    model = load_audio_model(saved, CPU)
    write_weights(model.state_dict().items(), folder / WEIGHTS)
    card: ModelCard = replace(saved.card, checkpoint=str(folder / WEIGHTS))
    if saved.codec and card.codec:
        write_audio_model(saved.codec, folder / "codec")
        card = replace(card, codec=replace(card.codec, copy=str(folder / "codec")))
    if stock := card.model_family == "seanet":
        model.config.architectures = ["EncodecModel"]
        model.config.save_pretrained(folder)
        extractor = need("transformers").EncodecFeatureExtractor(model.channels, model.sample_rate)
        extractor.save_pretrained(folder)
    card.save(folder / CARD)
    files.write_text(folder / "README.md", readme(card, _STOCK_CODE if stock else None, False))
