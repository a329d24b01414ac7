"""Cards for the models that AudioCraft exports."""

from pathlib import Path
from typing import Any

from ..base import model_folders
from ..base.errors import UserError
from ..base.links import PRETRAINED, Link
from ..base.schema import plain
from ..models.audiocraft import Export, read_export
from ..models.encoders import link_to
from ..models.musicgen.audiocraft import is_language_model, lm_config
from ..models.musicgen.tokens import TokenSampler
from ..models.seanet.audiocraft import codec_config
from .card import ModelCard

_ON_THE_HUB = {"dac_44khz": "descript/dac_44khz", "dac_24khz": "descript/dac_24khz"}


def file_in(folder: Path) -> Path | None:
    """The file of a folder's language model, or else of its codec."""
    return next(
        filter(Path.is_file, (folder / name for name in model_folders.AUDIOCRAFT_FILES)), None
    )


def released_codec(export: Export) -> str | None:
    """A reference to the codec that a file names in place of holding one."""
    name = export.pretrained
    return name and PRETRAINED + _ON_THE_HUB.get(name, name)


def audiocraft_card(export: Export, home: Link) -> ModelCard:
    """The card of a file's model. `home` leads to the folder that holds the file."""
    name, path = home.reference.removeprefix(PRETRAINED), export.path
    common: dict[str, Any] = {"name": name, "checkpoint": str(path), "license": home.license}
    if not is_language_model(export):
        if not any(tensor.startswith("encoder.") for tensor in export.tensors):
            raise UserError(
                f"{path} is from AudioCraft's solver {export.get('solver', 'of no name')}. Its "
                "MusicGen, AudioGen and EnCodec are supported."
            )
        return ModelCard(**common, model_family="seanet", model_config=codec_config(export))
    config, beside = lm_config(export), path.with_name(model_folders.AUDIOCRAFT_FILES[1])
    if not (beside.is_file() and (codec := read_export(beside))):
        raise UserError(f"{path} needs its codec beside it, as AudioCraft's {beside.name}.")
    released = released_codec(codec)
    own = Link(f"{home.reference}/{beside.name}", home.revision, license=home.license)
    guidance = export.get("classifier_free_guidance.inference_coef", 3.0)
    return ModelCard(
        **common,
        model_family="musicgen",
        model_config=plain(config),
        sampler=plain(TokenSampler(guidance, window_s=export.get("dataset.segment_duration"))),
        encoders=link_to(config.text_encoder),
        codec=Link(released) if released else own,
    )
