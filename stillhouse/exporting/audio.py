"""An audio model as a folder that needs nothing else, in transformers' layout if it has one."""

from dataclasses import replace
from pathlib import Path

from ..base import files
from ..base.layout import CARD, WEIGHTS
from ..base.rng import CPU
from ..cards.dependency_copies import with_encoders_in, with_tokenizer_in
from ..cards.saved import SavedModel
from ..models.audio_family import audio_family
from ..models.weights import write_weights
from ..pipelines.audio import load_audio_model
from .readme import readme


def write_audio_model(saved: SavedModel, folder: Path) -> None:
    """Write the model, with any adapters merged, and the frozen models that it needs."""
    model, family = load_audio_model(saved, CPU), audio_family(saved.card.model_family)
    card = replace(saved.card, checkpoint=str(folder / WEIGHTS), lora=None, base=None)
    shares_file = not family.stock_codec_folder
    codec = load_audio_model(saved.codec, CPU) if shares_file and saved.codec else None
    text = card.encoders or card.tokenizer
    if code := family.write_stock(model, card.sampler, codec, text, folder):
        links = (
            link and replace(link, copy=str(folder)) for link in (card.encoders, card.tokenizer)
        )
        card = replace(card, encoders=next(links), tokenizer=next(links))
    else:
        write_weights(model.state_dict().items(), folder / WEIGHTS)
        card = with_tokenizer_in(with_encoders_in(card, folder), folder)
    if card.codec and saved.codec:
        home = folder / (family.stock_codec_folder if code else "codec")
        if home != folder:
            write_audio_model(saved.codec, home)
        card = replace(card, codec=replace(card.codec, copy=str(home)))
    card.save(folder / CARD)
    files.write_text(folder / "README.md", readme(card, code, bool(saved.card.lora)))
