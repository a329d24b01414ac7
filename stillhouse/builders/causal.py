"""The causal model of `flow.forcing`, `solver=ode_init` and `solver=self_forcing`."""

from dataclasses import dataclass, replace

from ..base.schema import Count, Natural, parse, plain
from ..models.causal import Causality
from ..models.family import FAMILIES
from .networks import ModelSource


@dataclass(frozen=True)
class CausalConfig:
    chunk_size: Count | None
    local_attn_size: int | None
    sink_size: Natural | None


def made_causal(cfg: CausalConfig, source: ModelSource) -> tuple[ModelSource, Causality]:
    """Give a source causal attention. A null setting comes from its card, if that has it."""
    given = {key: value for key, value in plain(cfg).items() if value is not None}
    causality = parse(Causality, source.was_causal | given, "causal.")
    config = FAMILIES[source.family].with_causality(source.config, causality)
    return replace(source, config=config), causality
