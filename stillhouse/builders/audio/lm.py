"""Builds `solver=musicgen` and `solver=audiogen`. See `config/solver/musicgen.yaml` for keys."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import Any, ClassVar, Literal

import torch

from ...base.errors import UserError
from ...base.schema import Count, Fraction, parse, plain
from ...cards.saved import SavedModel
from ...config.audio_schema import CodedRun, SamplesConfig
from ...config.schema import CacheConfig, LoraConfig, Rule
from ...config.solvers import register_solver
from ...data.audio.described import Described, Kind
from ...data.cache import DiskCache
from ...modalities.audio_lm import AudioLMEvaluator
from ...models.audio.chroma import chroma_hop
from ...models.audio.codec import Codec
from ...models.audio.stereo import ChannelsApart
from ...models.encoders import Encoders, link_to
from ...models.musicgen.network import LMConfig
from ...models.musicgen.stereo import stereo_config, stereo_weights
from ...models.musicgen.tokens import TokenSampler
from ...models.token_choice import Choice
from ...models.weights import digest_of
from ...pipelines.lm_preprocessor import AudioLMPreprocessor
from ...solvers.lm import LMSolver
from ..context import TrainingSetup
from ..networks import ModelSource
from .context import AudioContext
from .metrics import get_generation_measures, names_a_file

FAMILY = "musicgen"


@dataclass(frozen=True)
class ModelConfig:
    family: Literal["musicgen"]
    width: Count
    depth: Count
    heads: Count
    text_encoder: str
    melody: bool


@dataclass(frozen=True)
class GuidanceConfig:
    training_dropout: Fraction
    melody_dropout: Fraction


@dataclass(frozen=True)
class MusicGenRun(CodedRun):
    KIND: ClassVar[Kind] = "music"
    MODEL: ClassVar[str] = "lm/tiny"
    LARGE: ClassVar[bool] = True
    INTERLEAVES: ClassVar[bool] = True
    METRICS: ClassVar[tuple[str, ...]] = ("fad", "kld", "text_consistency", "chroma_cosine")

    model: ModelConfig
    lora: LoraConfig
    classifier_free_guidance: GuidanceConfig
    cache: CacheConfig
    sampler: Choice
    generate: SamplesConfig

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield Rule("device_noise", "solver", False)
        yield Rule("cache.path", "cache.use")
        melody = self.model.melody or not self.is_fresh  # a saved model decides for itself
        yield Rule("classifier_free_guidance.melody_dropout", "model.melody", melody)

    def scoring_keys(self) -> Iterator[str]:
        wanted = any(getattr(self.evaluate.metrics, name) for name in self.METRICS)
        generates = wanted or self.model.melody or self.datasource.kind == "tones"
        yield from ["sampler.*"] * (generates and self.execute_only == "evaluate")
        yield from super().scoring_keys()

    def downloads(self) -> list[str]:
        for_metrics = filterfalse(names_a_file, super().downloads())
        return [*[self.model.text_encoder] * self.is_fresh, *for_metrics]

    def fixed_by(self, family: str, config: dict[str, Any]) -> dict[str, Any]:
        model = {key: config[key] for key in ("width", "depth", "heads", "text_encoder")}
        model |= {"family": family, "melody": bool(config["melody_frames"])}
        codes = {key: config[key] for key in ("sample_rate", "channels")}
        each = config["codebooks"] // (2 if config.get("interleaved") else 1)
        return {f"model.{k}": v for k, v in model.items()} | codes | {"n_q": each}


@dataclass(frozen=True)
class AudioGenRun(MusicGenRun):
    KIND: ClassVar[Kind] = "sound"


@register_solver("musicgen", MusicGenRun)
@register_solver("audiogen", AudioGenRun)
def build(cfg: MusicGenRun, ctx: AudioContext) -> TrainingSetup:
    start, world = ctx.start(["audio_lm"], "a language model of music or sounds"), ctx.world
    codec, window_s = ctx.codec(start), cfg.dataset.of("train").segment_duration
    link = start.card.encoders if start else link_to(cfg.model.text_encoder)
    assert link and window_s
    encoders = Encoders(link, world.device)
    config, source = model_of(cfg, ctx, start, codec.module, lambda: encoders.text_width)
    coder = ChannelsApart(codec.module) if config.interleaved else codec.module
    if (most := config.melody_frames) and _melody_frames(codec.module, window_s) > most:
        raise UserError(
            f"dataset.segment_duration={window_s:g} is longer than this model's melodies, "
            f"of {most * chroma_hop(config.sample_rate) / config.sample_rate:.1f} s."
        )
    splits = ctx.splits(coder)
    described = {name: each for name, each in splits.items() if isinstance(each, Described)}
    for each in described.values() if world.is_main else ():
        each.report_captions()
    preprocessor = AudioLMPreprocessor(
        config, coder, encoders, *_caches(cfg, coder, config, encoders)
    )
    sampler = TokenSampler(**vars(cfg.sampler), window_s=window_s)
    ctx.warn_of_changes(start, plain(sampler))
    measures = get_generation_measures(cfg, bool(config.melody_frames), world.device)
    batch_sizes = {name: max(cfg.dataset.of(name).batch_size, world.data_size) for name in splits}
    learner, adapters = ctx.large_trained_model(source, cfg.lora)
    unigram = torch.zeros(config.codebooks, config.cardinality, device=world.device).long()
    learner.extras = {"unigram": unigram}
    solver = LMSolver(
        model=learner,
        condition_dropout=cfg.classifier_free_guidance.training_dropout,
        melody_dropout=cfg.classifier_free_guidance.melody_dropout,
        unigram=unigram,
        evaluator=AudioLMEvaluator(
            described, batch_sizes, preprocessor, sampler, measures, cfg.generate.prompts
        ),
    )
    card = ctx.card(
        model_family=FAMILY,
        model_config=plain(config),
        sampler=plain(sampler),
        encoders=link,
        codec=codec.link,
        embedders={m.name: m.embedder for m in measures if m.embedder} or None,
        **adapters.fields,
    )
    needs = {"codec": codec.saved, "base": adapters.base}
    return TrainingSetup(solver, ctx.stream(splits, preprocessor.inputs), card, splits, needs)


def model_of(
    cfg: MusicGenRun,
    ctx: AudioContext,
    start: SavedModel | None,
    codec: Codec,
    text_width: Callable[[], int],
) -> tuple[LMConfig, ModelSource]:
    """The model's config and source. With `channels=2`, a mono one becomes stereo."""
    if start:
        config = parse(LMConfig, start.card.model_config, "model_config.")
    else:
        config = _fresh_config(cfg, codec, text_width())
    if config.interleaved or not ctx.wants_stereo_of(codec):
        return config, ModelSource(FAMILY, plain(config), start)
    if start and (cfg.lora.rank or cfg.resume_from):
        raise UserError(
            f"channels=2 gives {start.reference} new embeddings and heads, which needs a full "
            "fine-tune. Name it as continue_from, and leave lora.rank out."
        )
    config = stereo_config(config)
    source = ModelSource(FAMILY, plain(config))
    if start:
        source = replace(source, amend=lambda _: stereo_weights(start.tensors()))
    return config, source


def _melody_frames(codec: Codec, seconds: float) -> int:
    return 1 + round(seconds * codec.sample_rate) // chroma_hop(codec.sample_rate)


def _fresh_config(cfg: MusicGenRun, codec: Codec, text_width: int) -> LMConfig:
    model, window_s = cfg.model, cfg.dataset.of("train").segment_duration or 0
    sizes = {
        **{key: getattr(codec, key) for key in ("sample_rate", "channels", "cardinality")},
        **{key: getattr(model, key) for key in ("width", "depth", "heads", "text_encoder")},
        "codebooks": cfg.n_q or codec.num_codebooks,
        "ffn": 4 * model.width,
        "text_width": text_width,
        "melody_frames": _melody_frames(codec, window_s) if model.melody else None,
    }
    return parse(LMConfig, sizes)


def _caches(
    cfg: MusicGenRun, codec: Codec, config: LMConfig, encoders: Encoders
) -> list[DiskCache]:
    """The caches of tokens and of texts, each keyed on the weights that make them."""
    if not cfg.cache.use:
        return []
    root = cfg.cache.root
    link, form = encoders.link, (codec.sample_rate, codec.channels, config.codebooks)
    return [
        DiskCache(root, "tokens", (digest_of(codec), *form)),
        DiskCache(root, "texts", link.digest or (link.reference, link.revision)),
    ]
