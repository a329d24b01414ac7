"""The audio and speech solvers, with no weights and no data."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..base.condition import Condition
from ..base.extras import need
from ..base.links import PRETRAINED
from ..base.schema import parse, plain
from ..builders.audio import lm, tts
from ..builders.audio.codecs import architecture
from ..builders.audio.compression import CompressionRun
from ..builders.audio.context import AudioContext, FrozenCodec
from ..builders.context import Pins
from ..builders.networks import ModelSource
from ..cards.saved import SavedModel
from ..config.audio_schema import AudioRun
from ..config.compose import Composed
from ..config.schema import CODEC
from ..config.solvers import SOLVERS
from ..config.speech_schema import TTSRun
from ..data.batch import Batch
from ..data.dummy import Dummy
from ..data.speech.documents import Document
from ..engine.world import World
from ..launch.parents import parents_of
from ..models.audio.stereo import ChannelsApart
from ..models.audio_family import CODECS, StockCodecFamily, audio_family
from ..models.tts.packed import TTSConfig
from ..pipelines.coding import encoded
from ..pipelines.packs import collate
from ..solvers.lm import LMSolver
from ..solvers.tts import TTSSolver
from .encoders import encoders_of
from .meta_models import MetaNetworkBuilder, MetaSetup, meta_model, meta_models
from .releases import CODEC_OF_MUSICGEN, text_model, text_width

_CAPTION_TOKENS = 32
_UTTERANCE_TOKENS = 256  # of which a quarter are text
_LEAST_IN_A_PACK = 8
_BYTE_TOKENS = 266
_UNUSED: Any = None  # by an update


class _MetaContext(AudioContext):
    NetworkBuilder = MetaNetworkBuilder

    def __init__(self, run: Composed, cfg: AudioRun, world: World) -> None:
        self.run = run
        super().__init__(cfg, world, "plan")

    def models_of(self, cfg: AudioRun, pins: Pins) -> dict[str, SavedModel]:
        return meta_models(cfg)

    def network(self, family: str, config: Mapping[str, Any], start: SavedModel | None) -> Any:
        if not isinstance(audio_family(family), StockCodecFamily):
            return super().network(family, config, None)
        # DAC's initialisation reads the values that it draws, and a fake tensor has none.
        with need("transformers.initialization", extra="audio").no_init_weights():
            return super().network(family, config, None)

    def codec(self, start: SavedModel | None, tasks: Any = CODECS) -> FrozenCodec:
        """The codec of `start`, the one that is named, or the one that `auto` would train."""
        if saved := start or self.saved(CODEC, (*tasks, "audio_lm"), "a codec"):
            if saved.card.family.task not in tasks:
                saved = saved.codec or meta_model(PRETRAINED + CODEC_OF_MUSICGEN)
            family, config = saved.card.model_family, saved.card.model_config
        else:
            parent = parents_of(self.run)[CODEC].cfg
            assert isinstance(parent, CompressionRun)
            form = (parent.sample_rate or self.format[0], parent.channels or 1)
            family = parent.model["family"]
            config = architecture(parent.model).config(*form, parent.rvq)
        return FrozenCodec(self.network(family, config, None).requires_grad_(False), None, None)

    def samples(self, codec: Any) -> tuple[int, int]:
        duration_s = self.cfg.dataset.of("train").segment_duration or 0
        return codec.channels, round(duration_s * codec.sample_rate)

    def splits(self, codec: Any) -> dict[str, Any]:
        return {"train": Dummy(1024, self.samples(codec))}

    def evaluator(self, *_: Any) -> Any:
        return _UNUSED


@dataclass
class _Repeated:
    """A stand-in for a stream, which repeats some batches."""

    batches: list[Any]
    skipped: int = 0

    def __next__(self) -> list[Any]:
        return self.batches


def meta_audio(run: Composed, cfg: AudioRun, world: World) -> MetaSetup:
    """Build an audio solver for a plan. Call it where new tensors are fake."""
    train = cfg.dataset.train | {"num_workers": 0}
    ctx = _MetaContext(run, cfg := replace(cfg, dataset=replace(cfg.dataset, train=train)), world)
    if isinstance(cfg, TTSRun):
        return _speech(cfg, ctx)
    sample = f"{cfg.dataset.of('train').segment_duration:g} s of audio"
    if isinstance(cfg, lm.MusicGenRun):
        return _language_model(cfg, ctx, sample)
    parts: Any = SOLVERS[cfg.solver].build(cfg, ctx)
    frozen = {} if isinstance(cfg, CompressionRun) else {"codec": parts.solver.codec}
    return MetaSetup(parts.solver, parts.data, frozen, sample)


def _micro_batches(cfg: AudioRun) -> Iterator[range]:
    size = cfg.dataset.of("train").batch_size // cfg.optim.accumulate
    return itertools.repeat(range(size), cfg.optim.accumulate)


def _language_model(cfg: lm.MusicGenRun, ctx: _MetaContext, sample: str) -> MetaSetup:
    start, device = ctx.start(["audio_lm"], "a language model"), ctx.world.device
    codec = ctx.codec(start).module
    c, source = lm.model_of(cfg, ctx, start, codec, lambda: text_width(cfg.model.text_encoder))
    codec = ChannelsApart(codec) if c.interleaved else codec
    channels, length = ctx.samples(codec)
    learner, _ = ctx.large_trained_model(source, cfg.lora)

    def zeros(*shape: int) -> torch.Tensor:
        return torch.zeros(shape, dtype=torch.int64, device=device)

    def batch(rows: range) -> Batch:
        cond = Condition.of_text(zeros(len(rows), _CAPTION_TOKENS, c.text_width).float())
        cond = cond.replace(melody=zeros(len(rows), c.melody_frames)) if c.melody_frames else cond
        return Batch(zeros(len(rows), c.codebooks, -(-length // codec.hop)), cond, rows)

    def load(samples: int) -> None:
        if not cfg.cache.use:
            encoded(codec, torch.zeros(samples, channels, length, device=device), c.codebooks)

    solver = LMSolver(learner, 0, 0, zeros(c.codebooks, c.cardinality), _UNUSED)
    data = _Repeated(list(map(batch, _micro_batches(cfg))))
    encoders = encoders_of((start.card.encoders if start else None) or c.text_encoder)
    return MetaSetup(solver, data, {"codec": codec}, sample, load, encoders)


def _speech(cfg: TTSRun, ctx: _MetaContext) -> MetaSetup:
    start, device = ctx.start(["tts"], "a model of speech"), ctx.world.device
    coded = start.card.codec if start else CODEC in ctx.named or cfg.datasource.kind != "speech"
    frozen = {"codec": ctx.codec(start).module} if coded else {}
    if start:
        c = parse(TTSConfig, start.card.model_config, "model_config.")
    else:
        name, codec = cfg.model.backbone, frozen.get("codec")
        network = text_model(name) if name else tts.fresh_network(cfg.model)
        books, size = (codec.num_codebooks, codec.cardinality) if codec else tts.USUAL_TOKENS
        network = {"vocab_size": _BYTE_TOKENS} | network
        c = TTSConfig(name, network, {"pad": 0}, cfg.n_q or books, cfg.card or size)
    learner, _ = ctx.large_trained_model(ModelSource(tts.FAMILY, plain(c), start), cfg.lora)
    length = min(_UTTERANCE_TOKENS, -(-cfg.batch_tokens // _LEAST_IN_A_PACK))
    codes = np.zeros((c.codebooks, length - length // 4), np.int64)
    half = np.broadcast_to(np.arange(codes.shape[1]) % 2 == 0, codes.shape)
    pack = [Document(np.zeros(length // 4, np.int64), codes, half)] * (cfg.batch_tokens // length)
    batches = [
        collate(c, device, cfg.batch_tokens, [pack] * len(r), r) for r in _micro_batches(cfg)
    ]
    solver = TTSSolver(learner, torch.ones(c.codebooks, device=device), [], _UNUSED)
    return MetaSetup(solver, _Repeated(batches), frozen, f"{cfg.batch_tokens} packed tokens")
