"""`solver=compression`. `config/solver/compression.yaml` explains the keys."""

from dataclasses import dataclass
from typing import Any

from ...base.errors import UserError
from ...base.schema import NonNegative, plain
from ...models.audio import CODECS
from ...models.audio.adversaries import MultiPeriodConfig, MultiScaleConfig, MultiSTFTConfig
from ...models.audio.quantizer import CodebookRule
from ...models.weights import materialise
from ...solvers.compression import AdversarialLoss, CompressionSolver
from ..losses import LOSSES, get_loss
from ..workshop import Assembly
from .codecs import RVQConfig, architecture, codec_keys
from .losses import AdversarialConfig, BalancerConfig, get_adversary, get_balancer
from .schema import AudioRun
from .workshop import AudioWorkshop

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

    def fixed_by(self, family: str, config: dict[str, Any]) -> dict[str, Any]:
        return codec_keys(family, config)


def build(cfg: CompressionRun, shop: AudioWorkshop) -> Assembly:
    if start := shop.start(CODECS, "a codec"):
        family, config = start.card.model_family, start.card.model_config
    elif "quantizer" in cfg.freeze:
        raise UserError("freeze=[quantizer] keeps trained codebooks. Set continue_from.")
    else:
        family, config = cfg.model["family"], architecture(cfg.model).config(*shop.format, cfg.rvq)
    codec = shop.network(family, config, start)
    splits = shop.splits(codec)
    settings = plain(cfg) | {"sample_rate": codec.sample_rate, "channels": codec.channels}
    weights = {n: weight for n in LOSSES if (weight := getattr(cfg.losses, n)) is not None}
    losses, adversaries = {name: get_loss(name, settings) for name in weights}, {}
    for name in cfg.adversarial.adversaries:
        materialise(module := get_adversary(name, settings), shop.world.device)
        own = shop.learner(module, cfg.optim, cfg.optim.total_updates // cfg.adversarial.every)
        adversaries[name] = AdversarialLoss(own, cfg.adversarial)
        weights |= {f"adv_{name}": cfg.losses.adv, f"feat_{name}": cfg.losses.feat}
    balancer = get_balancer(weights, cfg.balancer).to(shop.world.device)
    learner = shop.product(codec, [pattern for pattern in cfg.freeze if pattern != "quantizer"])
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
        codebook_rule=None if "quantizer" in cfg.freeze else rule,
        quantizer_dropout=cfg.rvq.q_dropout,
        penalty_weight=cfg.losses.penalty,
        listener=shop.listener(splits),
    )
    card = shop.card(model_family=family, model_config=config)
    return Assembly(solver, shop.stream(splits), card, splits, {})
