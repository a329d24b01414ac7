"""The causal student of `solver=ode_init` and `solver=self_forcing`."""

from dataclasses import dataclass, replace

from ..base.errors import UserError
from ..base.schema import Count, Natural, parse, plain
from ..models.causal import Causality
from .denoiser_context import DenoiserContext
from .distillation import student_source
from .networks import ModelSource


@dataclass(frozen=True)
class CausalConfig:
    chunk_size: Count | None
    local_attn_size: int | None
    sink_size: Natural | None


def causal_student(
    cfg: CausalConfig, ctx: DenoiserContext, teacher: ModelSource
) -> tuple[ModelSource, Causality]:
    """A setting that is null comes from the model that it starts from, if that is causal."""
    source = student_source(ctx, teacher)
    if source.family != "wan":
        raise UserError(
            f"solver={ctx.cfg.solver} needs videos and a Wan model. Try dset=moving_digits or "
            "dset=videos."
        )
    given = {key: value for key, value in plain(cfg).items() if value is not None}
    causality = parse(Causality, source.was_causal | given, "causal.")
    return replace(source, config=source.config | {"causal": plain(causality)}), causality
