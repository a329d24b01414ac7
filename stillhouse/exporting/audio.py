"""An audio model as a folder that needs nothing else, in transformers' layout if it has one."""

from dataclasses import replace
from pathlib import Path

from ..base import files
from ..base.extras import need, quiet_transformers
from ..base.layout import CARD, WEIGHTS
from ..base.rng import CPU
from ..cards.dependency_copies import with_encoders_in, with_tokenizer_in
from ..cards.saved import SavedModel
from ..models.musicgen.stock import stock_name, write_musicgen
from ..models.weights import write_weights
from ..pipelines.audio import load_audio_model
from .readme import readme

_ENCODEC_CODE = """import torch
from transformers import EncodecModel

model = EncodecModel.from_pretrained(".")  # this folder
wav = torch.zeros(1, model.config.audio_channels, model.config.sampling_rate)
codes = model.encode(wav, bandwidth=model.config.target_bandwidths[-1]).audio_codes[0]"""


_MUSICGEN_CODE = """from transformers import AutoTokenizer, {0}ForConditionalGeneration

model = {0}ForConditionalGeneration.from_pretrained(".")  # this folder
wav = model.generate(**AutoTokenizer.from_pretrained(".")(["a piano"], return_tensors="pt"))"""


def write_audio_model(saved: SavedModel, folder: Path) -> None:
    """Adapters are merged."""
    model, codec, code = load_audio_model(saved, CPU), saved.codec, None
    card = replace(saved.card, checkpoint=str(folder / WEIGHTS), lora=None, base=None)
    if card.model_family == "musicgen" and codec and _suits_musicgen(codec):
        weights = model.state_dict().items()
        with quiet_transformers():
            card = write_musicgen(card, weights, load_audio_model(codec, CPU), folder)
        code = _MUSICGEN_CODE.format(stock_name(card))
    else:
        write_weights(model.state_dict().items(), folder / WEIGHTS)
        card = with_tokenizer_in(with_encoders_in(card, folder), folder)
        if codec and card.codec:
            write_audio_model(codec, folder / "codec")
            card = replace(card, codec=replace(card.codec, copy=str(folder / "codec")))
    if card.model_family == "seanet":
        model.config.architectures, code = ["EncodecModel"], _ENCODEC_CODE
        model.config.save_pretrained(folder)
        extractor = need("transformers").EncodecFeatureExtractor(model.channels, model.sample_rate)
        extractor.save_pretrained(folder)
    card.save(folder / CARD)
    files.write_text(folder / "README.md", readme(card, code, bool(saved.card.lora)))


def _suits_musicgen(codec: SavedModel) -> bool:
    """transformers' knows no other codec than a mono EnCodec."""
    network = codec.card.model_config.get("network", {})
    return codec.card.model_family == "seanet" and network.get("audio_channels", 1) == 1
