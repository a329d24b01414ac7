"""Builds `solver=compression`. `config/solver/compression.yaml` explains the keys."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from ...base.errors import UserError
from ...base.schema import NonNegative, plain
from ...config.audio_schema import AudioRun
from ...config.schema import Rule
from ...config.solvers import register_solver
from ...models.audio.adversaries import MultiPeriodConfig, MultiScaleConfig, MultiSTFTConfig
from ...models.audio.quantizer import CodebookRule
from ...models.audio_family import RVQConfig
from ...models.weights import materialise
from ...solvers.compression import AdversarialLoss, CompressionSolver
from ..context import TrainingSetup
from ..losses import LOSSES, get_loss
from .codecs import architecture, codec_keys
from .context import AudioContext
from .losses import AdversarialConfig, BalancerConfig, get_adversary, get_balancer

logger = logging.getLogger(__name__)

_ANY_RATE = 1_000_000  # the real one is checked when the codec is known


@dataclass(frozen=True)
class LossWeights:
    adv: NonNegative
    feat: NonNegative
    penalty: NonNegative
    l1: NonNegative | None
    l2: NonNegative | None
    mel: NonNegative | None
    mrstft: NonNegative | None
    msspec: NonNegative | None
    sisnr: NonNegative | None


@dataclass(frozen=True)
class CompressionRun(AudioRun):
    MODEL: ClassVar[str] = "spectral/small"

    model: dict[str, Any]
    rvq: RVQConfig
    losses: LossWeights
    balancer: BalancerConfig
    adversarial: AdversarialConfig
    msd: MultiScaleConfig
    mpd: MultiPeriodConfig
    msstftd: MultiSTFTConfig
    mel: dict[str, Any]  # these four are checked as `get_loss` checks them
    mrstft: dict[str, Any]
    msspec: dict[str, Any]
    sisnr: dict[str, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        architecture(self.model)
        for name in ("mel", "mrstft", "msspec", "sisnr"):
            own = getattr(self, name)
            checked = plain(get_loss(name, {name: own, "sample_rate": _ANY_RATE}).config)
            own.update({key: checked[key] for key in own})

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield Rule("device_noise", "solver", False)
        yield Rule("losses.adv losses.feat adversarial.*", "adversarial.adversaries")
        yield Rule("balancer.total_norm balancer.ema_decay", "balancer.balance_grads")
        for name in LOSSES:
            yield Rule(f"{name} {name}.*", f"losses.{name}", getattr(self.losses, name) is not None)
        for name in ("msd", "mpd", "msstftd"):
            chosen = name in self.adversarial.adversaries
            yield Rule(f"{name} {name}.*", "adversarial.adversaries", chosen)

    def fixed_by(self, family: str, config: dict[str, Any]) -> dict[str, Any]:
        return codec_keys(family, config)


@register_solver("compression", CompressionRun)
def build(cfg: CompressionRun, ctx: AudioContext) -> TrainingSetup:
    if start := ctx.start(["codec"], "a codec"):
        family, config = start.card.model_family, start.card.model_config
    elif "quantizer" in cfg.freeze:
        raise UserError("freeze=[quantizer] keeps trained codebooks. Set continue_from.")
    else:
        family, config = cfg.model["family"], architecture(cfg.model).config(*ctx.format, cfg.rvq)
    codec = ctx.network(family, config, start)
    if codec.fixed_codes:
        logger.info("Only the decoder of a %s codec trains, so its codes stay as they are.", family)
    splits = ctx.splits(codec)
    settings = plain(cfg) | {"sample_rate": codec.sample_rate, "channels": codec.channels}
    weights = {n: weight for n in LOSSES if (weight := getattr(cfg.losses, n)) is not None}
    losses, adversaries = {name: get_loss(name, settings) for name in weights}, {}
    for name in cfg.adversarial.adversaries:
        materialise(module := get_adversary(name, settings), ctx.world.device)
        own = ctx.learner(module, cfg.optim, cfg.optim.total_updates // cfg.adversarial.every)
        adversaries[name] = AdversarialLoss(own, cfg.adversarial)
        weights[f"adv_{name}"] = cfg.losses.adv * cfg.adversarial.adv_scale
        weights[f"feat_{name}"] = cfg.losses.feat * cfg.adversarial.feat_scale
    balancer = get_balancer(weights, cfg.balancer).to(ctx.world.device)
    learner = ctx.trained_model(
        codec, [pattern for pattern in cfg.freeze if pattern != "quantizer"]
    )
    learner.extras = {"balancer.count": balancer.count}
    learner.extras |= {
        f"balancer.{n}": x for n, x in zip(balancer.weights, balancer.norms, strict=True)
    }
    rule = CodebookRule(cfg.rvq.decay, cfg.rvq.dead_share, cfg.rvq.kmeans_iters)
    solver = CompressionSolver(
        codec=learner,
        losses=losses,
        adversaries=adversaries,
        adversary_every=cfg.adversarial.every,
        balancer=balancer,
        codebook_rule=None if "quantizer" in cfg.freeze or codec.fixed_codes else rule,
        quantizer_dropout=cfg.rvq.q_dropout,
        penalty_weight=cfg.losses.penalty,
        evaluator=ctx.evaluator(splits),
    )
    card = ctx.card(model_family=family, model_config=config)
    return TrainingSetup(solver, ctx.stream(splits), card, splits, {})
