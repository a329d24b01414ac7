"""The sizes of a run's text encoder and VAE, found without loading either."""

from dataclasses import dataclass
from pathlib import Path

from ..base import model_folders, reading
from ..base.links import PRETRAINED, Link
from ..models.encoders import RESIDENT_BYTES
from .releases import at_hand, released_card

VAE = "VAE"

_TEXT_PARAMETERS = {  # of the encoder alone, which is stored in float32
    "google-t5/t5-small": 35_330_816,
    "google-t5/t5-base": 109_628_544,
    "google-t5/t5-large": 334_939_648,
    "sentence-transformers/all-MiniLM-L6-v2": 22_713_216,
}


@dataclass(frozen=True)
class Encoder:
    parameters: int
    nbytes: int
    on_host: bool = False  # it visits the GPU between updates


def encoders_of(
    link: Link | str | None, offload: bool = False, half_text: bool = False
) -> dict[str, Encoder]:
    """Size the encoders of a pipeline, or a lone text encoder, as a run would hold them."""
    found = {}
    for part, (count, width) in _stored(link).items() if link else ():
        if part == "vae":
            found[VAE] = Encoder(count, 4 * count)
        else:
            nbytes = count * (2 if half_text else width)
            name = part.replace("_", " ")
            found[name] = Encoder(count, nbytes, offload and nbytes > RESIDENT_BYTES)
    return found


def _stored(link: Link | str) -> dict[str, tuple[int, int]]:
    """Each part's number of parameters, and the bytes of one."""
    link = Link(link) if isinstance(link, str) else link
    name = link.reference.removeprefix(PRETRAINED)
    if name in _TEXT_PARAMETERS:
        return {"text_encoder": (_TEXT_PARAMETERS[name], 4)}
    if (card := released_card(name)) and (known := card.family.published_parts(name)):
        return {part: (count, width) for part, count, width in known}
    folder = Path(link.copy) if link.copy and Path(link.copy).is_dir() else at_hand(name)
    if not (folder / model_folders.INDEX).is_file():
        return {"text_encoder": _in_files(folder)}
    parts = (
        name
        for name in model_folders.components(folder)
        if name.startswith(("text_encoder", "vae"))
    )
    return {part: _in_files(folder / part) for part in sorted(parts) if (folder / part).is_dir()}


def _in_files(folder: Path) -> tuple[int, int]:
    """Size a model by its files. A text model's may hold a decoder too, which no run loads."""
    paths = [path for path in model_folders.weight_files(folder) if path.exists()]
    config = reading.read_json(folder / "config.json")
    half = any("float16" in str(config.get(key)) for key in ("dtype", "torch_dtype"))
    width = 2 if half or model_folders.variant_of(model_folders.weights_in(folder)) else 4
    return sum(path.stat().st_size for path in paths) // width, width
