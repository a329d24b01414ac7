"""The four splits of the sounds that denoisers train on."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..base.errors import UserError
from ..base.extras import need
from ..cards.saved import SavedModel
from ..config.audio_schema import AudioDatasetConfig, AudioSourceConfig
from ..config.data_kinds import DATA_KINDS, DataKind, Datasets
from ..config.defaults import section
from ..config.denoiser_schema import DenoiserRun
from ..config.schema import CODEC, SPLITS
from ..data.audio.clips import SoundClips
from ..data.prompts import SUFFIXES, PromptList
from ..metrics.tones import ToneScorer
from ..modalities.sound import Sounds
from ..models.audio_family import audio_model
from ..models.sound_autoencoder import SoundAutoencoder, SoundFormat, format_of
from .audio.codecs import fresh_codec
from .audio.datasets import DEFAULT_SAMPLE_RATE, recordings_of
from .datasets import from_paths

logger = logging.getLogger(__name__)

_WINDOW_S = 2.0  # of a fresh model, at most
_LENGTHS = 4  # buckets, evenly spaced up to the window


def sound_format(lead: SavedModel | None) -> SoundFormat:
    """The format of a codec, or of a denoiser's latents. With neither, that of a stand-in."""
    if lead is None:
        return format_of(fresh_codec(DEFAULT_SAMPLE_RATE, 1))
    if (coder := lead.codec or lead).card.family.task == "codec":
        return format_of(audio_model(coder.card.model_family, coder.card.model_config))
    if isinstance(vae := lead.encoders and lead.encoders.vae, SoundAutoencoder):
        return vae.format
    raise UserError(
        f"{lead.reference} is a {lead.card.model_family} model, which has no latents of sound. "
        f"Choose another dset, or name a model of sounds, or a codec as {CODEC}."
    )


def window_shape(cfg: DenoiserRun, lead: SavedModel) -> tuple[int, int]:
    """The latents' shape for data without recordings: the config's window, or else the model's."""
    form = sound_format(lead)
    return form.dimension, _lengths(cfg, lead, form, _WINDOW_S)[-1]


def _splits(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    paths = filter(None, (getattr(cfg.datasource, name) for name in SPLITS))
    if cfg.datasource.kind == "audio" and any(lists := list(map(_lists_prompts, paths))):
        if not all(lists):
            raise UserError("datasource names both prompts and recordings. Give all splits one.")
        return from_paths(cfg, PromptList)
    need("soundfile"), need("soxr")
    source = section(AudioSourceConfig, vars(cfg.datasource), "datasource", "domain/audio")
    captions = {"info_fields_required": False}
    sampling = section(AudioDatasetConfig, captions, "dataset", "domain/audio").of("valid")
    recordings, form = recordings_of(source, SPLITS), sound_format(lead)

    def clips(name: str, frames: Sequence[int]) -> SoundClips:
        samples = [n * form.hop for n in frames]
        return SoundClips(
            recordings[name], sampling, form.sample_rate, form.channels, samples, name
        )

    offered = _lengths(cfg, lead, form, max(each.duration for each in recordings["train"]))
    lengths = [n // form.hop for _, n in clips("train", offered).buckets.members()]
    splits: Datasets = {}
    for name in SPLITS:
        seconds = getattr(getattr(cfg.dataset, name), "segment_duration", None)
        most = next((n for n in lengths if seconds and n >= form.frames(seconds)), lengths[-1])
        own = clips(name, [n for n in lengths if n <= most])
        if len(own) < 2 and name in ("valid", "evaluate"):
            logger.warning("The %s split has one clip, so its scores are of training data.", name)
            own = clips("train", lengths)
        splits[name] = own.shuffled() if name == "generate" else own
    return splits


def _lengths(
    cfg: DenoiserRun, lead: SavedModel | None, form: SoundFormat, longest_s: float
) -> Sequence[int]:
    """The lengths in latent frames that a clip may be padded to. The last is the window."""
    if not cfg.dataset.segment_duration and lead and lead.card.family.task == "denoiser":
        return lead.empty().lengths
    window = form.frames(cfg.dataset.segment_duration or min(longest_s, _WINDOW_S))
    count = 1 if lead and lead.card.family.takes_seconds else _LENGTHS
    return sorted({math.ceil(window * (n + 1) / count) for n in range(count)})


def _lists_prompts(path: str) -> bool:
    """Whether a file is a list of prompts. A `.jsonl` file is a manifest of recordings."""
    return Path(path).suffix.lower() in set(SUFFIXES) - {".jsonl"}


def _downloads(cfg: DenoiserRun, fresh: bool) -> Iterator[str]:
    yield from [cfg.model.text_encoder] * fresh


for _name, _scorer in {"audio": None, "tones": ToneScorer}.items():
    _kind = DataKind(
        _splits,
        keys=("model.text_encoder", "dataset.segment_duration"),
        pixel_scorer=_scorer,
        sounds=True,
        model=Sounds.usual_model,
        downloads=_downloads,
    )
    DATA_KINDS.register(_name, _kind, _splits)
