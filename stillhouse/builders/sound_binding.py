"""How sounds meet a run's denoisers: through a codec's latents, or those of a pipeline's VAE."""

import logging
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch

from ..base.errors import UserError
from ..base.links import Link
from ..base.progress import tracked
from ..base.rng import CPU
from ..cards.saved import SavedModel
from ..config.schema import CODEC
from ..data.audio.cached_clips import CachedClips
from ..data.audio.clips import SoundClips
from ..data.batch import Dataset
from ..data.buckets import Shape
from ..data.cache import DiskCache
from ..engine.world import World
from ..metrics.features import FeatureScorer
from ..metrics.spectrograms import coarse_spectrogram
from ..modalities.evaluator import Scorer
from ..modalities.modality import DenoisedModality
from ..modalities.sound import Sounds
from ..models.autoencoder import Autoencoder
from ..models.base import Denoiser
from ..models.encoders import Encoders
from ..models.sound_autoencoder import CodecAutoencoder
from ..models.weights import digest_of
from ..pipelines.audio import load_audio_model, load_codec
from ..pipelines.sound_space import SoundSpace, codec_of
from .audio.codecs import fresh_codec
from .audio.datasets import DEFAULT_SAMPLE_RATE
from .binding import DataModelBinding
from .networks import ModelSource
from .sound_datasets import sound_format, window_shape

logger = logging.getLogger(__name__)

_MEASURED = 128  # clips, for the statistics of a codec's latents
_STATISTICS = ("latent_mean", "latent_deviation")


@dataclass
class SoundBinding(DataModelBinding):
    named_codec: SavedModel | None = field(default=None, kw_only=True)  # the config's

    Space = SoundSpace

    def __post_init__(self) -> None:
        lead, named = self.lead, self.named_codec
        if named and (named.codec or named).card.family.task != "codec":
            raise UserError(f"{CODEC}={named.reference} is no codec with continuous latents.")
        if lead and not self.model.makes_sound:
            raise UserError(f"{lead.reference} makes no sounds, which this dset holds.")
        if lead and not (self.cfg.data_kind.sounds or self.cfg.data_kind.synthetic):
            raise UserError(f"{lead.reference} makes sounds. Set dset=audio, or dset=dummy.")
        if not (lead or self.data.has_samples):
            raise UserError("This data has only prompts. Distil a trained model: set teacher.")
        if lead and named and not self._has_leads_codec(named):
            raise UserError(f"{lead.reference} has another codec than {CODEC}={named.reference}.")
        for each in self.splits:
            if isinstance(each, SoundClips):
                each.check()
        if isinstance(self.data, SoundClips):
            self.data.report_captions()

    @cached_property
    def modality(self) -> DenoisedModality:
        return Sounds()

    @property
    def codec(self) -> SavedModel | None:
        named = self.named_codec
        return self.lead.codec if self.lead else named and (named.codec or named)

    def codec_link(self) -> Link | None:
        if self.lead and (link := self.lead.card.codec):  # a copy has other bytes
            return replace(link, copy=None)
        return self.codec.link() if self.codec else None

    @cached_property
    def vae(self) -> Autoencoder | None:
        if self.lead:
            return codec_of(self.lead, self.device)
        if self.codec:
            network = load_codec(self.codec, self.device)
        else:
            network = fresh_codec(DEFAULT_SAMPLE_RATE, 1).requires_grad_(False).to(self.device)
        raw = CodecAutoencoder({}, lambda: network, CODEC, self.device)
        return replace(raw, config=self._statistics(raw)) if self.codec else raw

    def _statistics(self, raw: CodecAutoencoder) -> dict[str, Any]:
        """Measure the raw latents of some training clips, for a fresh model."""
        clips = self.data.spread(_MEASURED)
        each = (raw.encode(clips.read([n]).x)[0] for n in range(len(clips)))
        latents = torch.cat(list(each), dim=1).double()
        mean = latents.mean(dim=1, keepdim=True)
        spread = (latents - mean).square().mean().sqrt()
        *means, deviation = (float(f"{x:.4g}") for x in (*mean[:, 0], spread))
        return dict(zip(_STATISTICS, (means, deviation or 1.0), strict=True))

    def _shapes(self, encoders: Encoders | None) -> tuple[Shape, tuple[Shape, ...]]:
        if not isinstance(data := self.data, SoundClips):
            assert self.lead
            return window_shape(self.cfg, self.lead), ()
        assert encoders
        shapes = tuple(map(encoders.latent_shape, data.shapes))
        return shapes[-1], shapes

    @cached_property
    def _lengths(self) -> dict[str, list[int]]:
        """The lengths that the run trains on, as a `model_config` has them."""
        return {"lengths": [frames for _, frames in self.space.shapes]}

    @cached_property
    def fresh(self) -> ModelSource:
        source = super().fresh
        own = self.vae.config if self.vae else {}
        statistics = {key: own[key] for key in _STATISTICS if key in own}
        return replace(source, config=source.config | self._lengths | statistics)

    def saved(self, key: str, saved: SavedModel) -> ModelSource:
        source, known = super().saved(key, saved), saved.empty().lengths
        if key == "teacher" and (new := sorted({*self._lengths["lengths"]} - {*known})):
            logger.warning(
                "teacher=%s was trained on clips of %s latent frames, and here gets %s too. Leave "
                "dataset.segment_duration out to keep its lengths.",
                *(saved.reference, list(known), new),
            )
        return replace(source, config=source.config | self._lengths)

    def _misfit(self, saved: SavedModel, model: Denoiser) -> str | None:
        assert self.lead
        if not model.makes_sound:
            return "it makes no sounds"
        ours, theirs = (
            [s.card.model_config.get(k) for k in _STATISTICS] for s in (self.lead, saved)
        )
        if ours != theirs or not self._has_leads_codec(saved):
            return f"its latents are not those of {self.lead.reference}"
        return super()._misfit(saved, model)

    def _has_leads_codec(self, saved: SavedModel) -> bool:
        assert self.lead
        return saved.weights == self.lead.weights or _digest(saved) == _digest(self.lead)

    def pixel_scorer(self) -> Scorer:
        rate = sound_format(self.lead or self.codec).sample_rate
        own = self.cfg.data_kind.pixel_scorer
        return own(rate) if own else FeatureScorer(partial(coarse_spectrogram, sample_rate=rate))

    def for_training(self, clips: Dataset, world: World) -> Dataset:
        """With `cache.use`, encode the clips that the cache lacks, and read all from there."""
        cfg, encoders = self.cfg, self.space.encoders
        trains = (self.lead or self.codec) and not cfg.execute_only
        if not (cfg.cache.use and trains and isinstance(clips, SoundClips)):
            return clips
        assert encoders and encoders.vae
        vae = encoders.vae
        maker = digest_of(vae.network), vae.mean_and_deviation()
        cache = DiskCache(cfg.cache.root, "latents", maker)

        def encoded(wav: torch.Tensor) -> torch.Tensor:
            return vae.encode(wav[None])[0]

        def lacking() -> list[int]:
            return [n for n in range(len(clips)) if not cache.path(clips.identity(n)).exists()]

        if missing := world.on_main(lacking):
            logger.info("Encoding %d clips into %s", len(missing), cache.folder)
        for index in tracked(missing[world.rank :: world.size], "Encoding", "clips"):
            wav, info = clips.padded(index)
            if info.meta is clips.recording(index):  # or else it is damaged
                cache.get(clips.identity(index), partial(encoded, wav))
        world.gather(None)  # which waits for the other ranks' shares
        damaged = set(world.on_main(lacking)) if missing else set()
        sound = clips.subset([index for index in range(len(clips)) if index not in damaged])
        return CachedClips(sound, cache, self.space.shapes)


def _digest(saved: SavedModel) -> str | None:
    """The digest of a codec's weights, or of those of a model's codec."""
    codec = saved.codec or (saved if saved.card.family.task == "codec" else None)
    return digest_of(load_audio_model(codec, CPU)) if codec else None
