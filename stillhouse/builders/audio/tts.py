"""Builds `solver=tts`. `config/solver/tts.yaml` explains the keys."""

import logging
from dataclasses import replace
from functools import cached_property, partial
from itertools import cycle, islice
from typing import Any

import torch

from ...base.errors import UserError
from ...base.links import Link
from ...base.schema import parse, plain
from ...cards.card import Parent
from ...config.schema import CODEC
from ...config.solvers import register_solver
from ...config.speech_schema import BackboneConfig, TTSRun
from ...data.speech.documents import Document, Speller
from ...data.speech.packing import Packer, Windows
from ...data.speech.shards import Corpus, Tokens, Utterance, read_config
from ...engine.packed_stream import PackedStream
from ...engine.world import World
from ...metrics.audio import Measure
from ...metrics.flite_voices import SameFliteVoice
from ...metrics.letters import LetterErrors, SameVoice
from ...metrics.words import ExactMatch, WordErrors
from ...modalities.tts import TTSEvaluator
from ...models.audio_family import audio_family
from ...models.encoders import folder_of, link_to
from ...models.tts.backbones import ids_of, load_tokenizer, network_of, with_backbone
from ...models.tts.packed import TTSConfig
from ...pipelines.coding import name_of
from ...pipelines.packs import collate
from ...pipelines.speaker import CONVENTIONS, Speaker, SpeechSampler
from ...preparing.speech import codec_of
from ...solvers.tts import TTSSolver
from ..context import Pins, TrainingSetup
from ..networks import ModelSource
from .context import AudioContext, FrozenCodec
from .metrics import get_whisper
from .speech_data import get_corpora, stored_in

logger = logging.getLogger(__name__)

FAMILY = "tts"
USUAL_TOKENS = (8, 1024)  # OmniVoice's codebooks, and their size
_MEASURED = 1000  # utterances, for the pace of speech and the padding
_MOST_PADDING = 0.02


class SpeechContext(AudioContext):
    cfg: TTSRun

    def __init__(self, cfg: TTSRun, world: World, name: str, pins: Pins = None) -> None:
        super().__init__(cfg, world, name, pins)
        self.begun = self.start(["tts"], "a model of speech")
        self.has_codec = CODEC in self.named or bool(self.begun and self.begun.card.codec)
        stored = cfg.datasource.kind == "speech" and cfg.datasource.train
        if stored and not self.has_codec and (own := codec_of(read_config(stored_in(cfg))[0])):
            self.named[CODEC], self.has_codec = own, True

    @staticmethod
    def data_of(cfg: Any) -> dict[str, Any]:
        return get_corpora(cfg, Tokens(0, 0, None), None, World())

    @cached_property
    def frozen(self) -> FrozenCodec | None:
        """The frozen codec, or None for stored tokens that come without one."""
        built_in = self.cfg.datasource.kind != "speech"
        if built_in and self.begun and not self.has_codec:
            raise UserError(f"{self.begun.reference} has no codec for this data. Set {CODEC}.")
        if self.begun and self.config.conventions and not (built_in or CODEC in self.named):
            try:
                if saved := self.begun.codec:
                    audio_family(saved.card.model_family).network_class()
            except UserError as error:  # stored tokens train without it
                logger.warning("The samples will be tokens, for lack of the codec. %s", error)
                return None
        return self.codec(self.begun) if self.has_codec or built_in else None

    @cached_property
    def tokens(self) -> Tokens:
        """The tokens' format (codebooks, their size, and codec), as the shards store them."""
        cfg, own = self.cfg, self.begun.card.model_config if self.begun else {}
        count, size = cfg.n_q or own.get("codebooks"), cfg.card or own.get("cardinality")
        if self.frozen:
            codec = self.frozen.module
            if size not in (None, codec.cardinality) or (count or 0) > codec.num_codebooks:
                raise UserError(
                    f"n_q={count} and card={size} do not fit the codec, which has "
                    f"{codec.num_codebooks} codebooks of {codec.cardinality}."
                )
            return Tokens(codec.num_codebooks, codec.cardinality, name_of(codec), count)
        if not (count and size):
            raise UserError(
                "This data names no codec. Set n_q and card, which for OmniVoice's tokens are 8 "
                f"and 1024, or {CODEC}."
            )
        return Tokens(count, size, None)

    @cached_property
    def backbone(self) -> Link | None:
        """The link to the text backbone, which also holds the tokenizer."""
        if self.begun:
            return self.begun.card.tokenizer
        return link_to(self.cfg.model.backbone) if self.cfg.model.backbone else None

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(
            self.backbone, self.begun.card.model_config["token_ids"] if self.begun else None
        )

    @cached_property
    def config(self) -> TTSConfig:
        if self.begun:
            return parse(TTSConfig, self.begun.card.model_config, "model_config.")
        model = self.cfg.model
        network = network_of(folder_of(self.backbone)) if self.backbone else fresh_network(model)
        size = max(network.get("vocab_size", 0), max(self.tokenizer.get_vocab().values()) + 1)
        network |= {"vocab_size": size, "pad_token_id": None}  # whose row would never train
        codebooks = self.cfg.n_q or self.tokens.codebooks
        return TTSConfig(
            model.backbone, network, ids_of(self.tokenizer), codebooks, self.tokens.cardinality
        )

    @cached_property
    def source(self) -> ModelSource:
        source = ModelSource(FAMILY, plain(self.config), self.begun)
        if self.backbone and not self.begun:
            return replace(source, amend=partial(with_backbone, folder_of(self.backbone)))
        return source

    @cached_property
    def corpora(self) -> dict[str, Corpus]:
        real = self.frozen.module if self.frozen and self.frozen.saved else None
        return get_corpora(self.cfg, self.tokens, real, self.world)

    @cached_property
    def packer(self) -> Packer:
        spell = Speller(self.tokenizer, ids_of(self.tokenizer), self.config.conventions)
        return Packer(self.cfg.masking, spell, self.config.codebooks, self.cfg.batch_tokens)

    def packed_stream(self) -> PackedStream:
        cfg, train, corpus = self.cfg, self.cfg.dataset.of("train"), self.corpora["train"]
        return PackedStream(
            corpus,
            Windows(corpus, self.packer, cfg.shuffle_buffer, (cfg.seed, train.shuffle_seed)),
            partial(collate, self.config, self.world.device, cfg.batch_tokens),
            cfg.batch_tokens,
            train.batch_size,
            self.world,
            cfg.optim.accumulate,
            train.num_workers,
            cfg.dataset.replicate,
        )

    def dev_packs(self) -> list[list[Document]]:
        """Pack the dev utterances, with masks that no seed or step changes."""
        packs, overlong = self.packer(
            self.corpora["valid"].some(self.cfg.dataset.of("valid").num_samples), "dev"
        )
        if overlong:
            logger.warning(
                "Skipping %d dev utterances that are longer than batch_tokens, such as %s.",
                len(overlong),
                overlong[0],
            )
        return packs

    def languages(self) -> tuple[str, ...] | None:
        """The language ids that the model will have seen. None if its start's are not known."""
        known = self.begun.card.languages if self.begun else ()
        known = (known or ()) if self.config.conventions else known  # which admit others anyway
        if known is None or self.cfg.execute_only:
            return known
        own = self.corpora["train"].languages() if self.cfg.masking.language_ratio else ()
        return tuple(sorted({*known, *own}))

    def lineage(self) -> dict[str, Parent]:
        if self.begun or not (link := self.backbone):
            return super().lineage()
        return super().lineage() | {
            "model.backbone": Parent(link.reference, 0, link.digest or "", link.license)
        }


def fresh_network(model: BackboneConfig) -> dict[str, Any]:
    return {
        "model_type": "qwen3",
        "hidden_size": model.width,
        "intermediate_size": 2 * model.width,
        "num_hidden_layers": model.depth,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.heads,
        "head_dim": model.width // model.heads,
        "initializer_range": 0.5 / model.width**0.5,
        "rope_theta": 1000.0,
    }


@register_solver("tts", TTSRun)
def build(cfg: TTSRun, ctx: SpeechContext) -> TrainingSetup:
    config, codec, packer = ctx.config, ctx.frozen, ctx.packer
    weights = _weights(cfg, config.codebooks, known=not codec or bool(codec.saved))
    train = ctx.corpora["train"]
    dev = ctx.corpora["valid"]
    if len(train) and not len(dev):
        logger.warning("The data has no dev split, so there is no validation.")
    measured = train.some(_MEASURED)
    _warn_of_padding(cfg, packer, measured)
    frames = sum(u.codes.shape[1] for u in measured)
    letters = sum(CONVENTIONS[config.conventions].weight_of(u.label["text"]) for u in measured)
    sampler = SpeechSampler(**vars(cfg.sampler), pace=frames / letters if frames else 1.0)
    ctx.warn_of_changes(ctx.begun, plain(cfg.sampler))
    learner, adapters = ctx.large_trained_model(ctx.source, cfg.lora)
    scored, hears = cfg.dataset.of("evaluate"), cfg.evaluate.metrics.wer
    evaluator = TTSEvaluator(
        speaker=Speaker(learner.module, packer.spell, sampler, codec and codec.module),
        measures=_measures(cfg, ctx),
        unseen=dev.some(scored.num_samples),
        seen=train.some(scored.num_samples) if hears and cfg.datasource.kind != "spoken" else [],
        shown=(dev if len(dev) else train).some(cfg.dataset.of("generate").num_samples),
        prompts=cfg.generate.prompts,
        batch_size=max(scored.batch_size, ctx.world.data_size),
        rows=_rows(cfg),
    )
    packs = ctx.dev_packs()
    best_by = "ce" if packs and cfg.final_checkpoint == "best" else None
    solver = TTSSolver(learner, weights.to(ctx.world.device), packs, evaluator, best_by)
    card = ctx.card(
        model_family=FAMILY,
        model_config=plain(config),
        sampler=plain(sampler),
        tokenizer=ctx.backbone and replace(ctx.backbone, digest=None),
        codec=codec.link if codec else ctx.begun and ctx.begun.card.codec,
        languages=ctx.world.on_main(ctx.languages),
        embedders={"wer": cfg.metrics.wer.model} if hears else None,
        **adapters.fields,
    )
    needs = {"codec": codec and codec.saved, "base": adapters.base}
    return TrainingSetup(solver, ctx.packed_stream(), card, ctx.corpora, needs)


def _warn_of_padding(cfg: TTSRun, packer: Packer, utterances: list[Utterance]) -> None:
    """Warn if much of each pack will be padding.

    The estimate counts the utterances' lengths, and the half pack that each buffer leaves empty at
    its end.
    """
    *packs, _ = packer(islice(cycle(utterances), _MEASURED), "padding")[0] or [[]]
    if not packs:
        return
    fill = sum(each.length for pack in packs for each in pack) / len(packs) / cfg.batch_tokens
    at_the_end = 0.5 * sum(map(len, packs)) / len(packs) / cfg.shuffle_buffer
    if (padding := 1 - fill + at_the_end) > _MOST_PADDING:
        key = "shuffle_buffer" if at_the_end > 1 - fill else "batch_tokens"
        logger.warning("About %.0f%% of the packs will be padding. Raise %s.", 100 * padding, key)


def _weights(cfg: TTSRun, count: int, known: bool) -> torch.Tensor:
    """Normalise the codebooks' loss weights. `count` is not known until the codec is trained."""
    weights = torch.tensor(cfg.codebook_weights or [(count - k + 1) // 2 for k in range(count)])
    if (known and len(weights) != count) or not weights.any():
        raise UserError(
            f"codebook_weights needs a weight for each of the {count} codebooks, not all 0."
        )
    return weights / weights.sum()


def _rows(cfg: TTSRun) -> tuple[str, ...]:
    """The ways in which the held-out texts are said and scored."""
    if cfg.datasource.kind != "spoken":
        return ("", "prompted", "shuffled", "codec")
    return ("", "prompted" if len(cfg.datasource.voices) > 1 else "estimated", "shuffled", "codec")


def _measures(cfg: TTSRun, ctx: SpeechContext) -> list[Measure]:
    measures: list[Measure] = (
        [LetterErrors(), SameVoice()] if cfg.datasource.kind == "letters" else []
    )
    if cfg.datasource.kind == "spoken" and len(cfg.datasource.voices) > 1:
        measures.append(SameFliteVoice(cfg.datasource.voices))
    if cfg.evaluate.metrics.wer:
        if not ctx.frozen:
            raise UserError(f"evaluate.metrics.wer needs audio, and so a codec. Set {CODEC}.")
        whisper = get_whisper(cfg.metrics.wer.model, ctx.world.device)
        measures += [WordErrors(whisper), ExactMatch(whisper)]
    return measures
