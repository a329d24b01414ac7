"""Builds `solver=diffusion`. `config/solver/diffusion.yaml` explains the keys."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import torch
from torch import Tensor

from ...base.extras import need
from ...base.schema import Count, Decay, Natural, NonNegative, Positive, plain
from ...config.audio_schema import CodedRun
from ...config.schema import Rule
from ...config.solvers import register_solver
from ...data.audio.segments import Segments
from ...models.audio.codec import Codec
from ...models.family import FAMILIES, config_type
from ...sampling.ancestral import AncestralSampler
from ...solvers.diffusion import DiffusionSolver
from ..context import TrainingSetup
from .context import AudioContext

if TYPE_CHECKING:
    from ...models.audio.band_denoiser import BandDenoiser

_BATCH_SIZE = 32  # for measuring the data


@dataclass(frozen=True)
class FilterConfig:
    n_bands: Count
    idx_band: Natural

    def __post_init__(self) -> None:
        if self.idx_band >= self.n_bands:
            raise ValueError(f"filter.idx_band must be below filter.n_bands={self.n_bands}.")


@dataclass(frozen=True)
class ProcessorConfig:
    n_bands: Count
    power_std: NonNegative
    num_samples: Count


@dataclass(frozen=True)
class DiffusionConfig:
    beta_t0: Decay
    beta_t1: Decay
    beta_exp: Positive
    num_steps: Count
    weighting: Literal["even", "noise"]

    def __post_init__(self) -> None:
        if not 0 < self.beta_t0 <= self.beta_t1:
            raise ValueError("diffusion needs 0 < beta_t0 <= beta_t1.")


@dataclass(frozen=True)
class DiffusionRun(CodedRun):
    MODEL: ClassVar[str] = "unet/small"

    model: Any  # its family's keys
    filter: FilterConfig
    processor: ProcessorConfig
    diffusion: DiffusionConfig
    sampler: AncestralSampler

    @classmethod
    def section_types(cls, data: Mapping[str, Any]) -> dict[str, type]:
        model = data.get("model")
        return {"model": config_type(isinstance(model, Mapping) and model.get("family"), "decoder")}

    def rules(self) -> Iterator[Rule]:
        yield from super().rules()
        yield Rule("processor.n_bands", "processor.power_std")

    def scoring_keys(self) -> Iterator[str]:
        yield "sampler.*"
        yield from super().scoring_keys()

    def fixed_by(self, family: str, config: dict[str, Any]) -> dict[str, Any]:
        sections = {
            "": {key: config[key] for key in ("sample_rate", "channels")}
            | {"n_q": config.get("codebooks")},
            "model.": {
                key.name: config.get(key.name, family) for key in fields(FAMILIES[family].Config)
            },
            "filter.": {key: config[key] for key in ("n_bands", "idx_band")},
            "processor.": {
                "n_bands": config["equaliser_bands"],
                "power_std": config["equaliser_power"],
            },
            "diffusion.": config["schedule"],
        }
        return {prefix + k: v for prefix, values in sections.items() for k, v in values.items()}


@register_solver("diffusion", DiffusionRun)
def build(cfg: DiffusionRun, ctx: AudioContext) -> TrainingSetup:
    bands = need("...models.audio.bands", __package__)
    start = ctx.start(["decoder"], "a diffusion decoder")
    codec, saved, link = ctx.codec(start, ["codec"])
    config = start.card.model_config if start else _fresh_config(cfg, codec)
    family = start.card.model_family if start else cfg.model.family
    model, splits = ctx.network(family, config, start), ctx.splits(codec)
    if saved and not start and not cfg.execute_only:
        _measure(model, splits["train"], cfg.processor.num_samples)

    def own_band(wav: Tensor) -> Tensor:
        band: Tensor = bands.split_bands(wav, codec.sample_rate, config["n_bands"])[
            config["idx_band"]
        ]
        return band

    solver = DiffusionSolver(
        model=ctx.trained_model(model, cfg.freeze),
        codec=codec,
        even_weights=cfg.diffusion.weighting == "even",
        sampler=cfg.sampler,
        evaluator=ctx.evaluator(splits, own_band),
    )
    card = ctx.card(
        codec=link, model_family=family, model_config=config, sampler=plain(cfg.sampler)
    )
    return TrainingSetup(solver, ctx.stream(splits), card, splits, {"codec": saved})


def _fresh_config(cfg: DiffusionRun, codec: Codec) -> dict[str, Any]:
    return {
        "codebooks": cfg.n_q,
        "sample_rate": codec.sample_rate,
        "channels": codec.channels,
        "codec_dimension": codec.dimension,
        "codec_hop": codec.hop,
        **{key: value for key, value in plain(cfg.model).items() if key != "family"},
        **plain(cfg.filter),
        "equaliser_bands": cfg.processor.n_bands,
        "equaliser_power": cfg.processor.power_std,
        "schedule": {k: v for k, v in plain(cfg.diffusion).items() if k != "weighting"},
    }


@torch.no_grad()
def _measure(model: "BandDenoiser", train: Segments, count: int) -> None:
    """Measure the equaliser's levels, then the size of the model's band, on the first segments."""

    def batches() -> Iterator[Tensor]:
        for numbers in torch.arange(count).split(_BATCH_SIZE):
            yield train.read(numbers.tolist()).x.to(model.deviation.device)

    if model.equaliser:
        model.equaliser.fit(torch.cat([model.equaliser.moments(wav) for wav in batches()]))
    power = torch.cat([model.target(wav).square().mean(dim=(1, 2)) for wav in batches()]).mean()
    model.deviation.copy_(power.sqrt().clamp_min(1e-4))
