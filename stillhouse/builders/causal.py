"""The causal student of `solver=ode_init` and `solver=self_forcing`."""

from dataclasses import dataclass, replace

from ..base.errors import UserError
from ..base.schema import Count, Natural, parse, plain
from ..models.causal import Causality
from .distillation import student_origin
from .models import Origin
from .vision import VisionWorkshop


@dataclass(frozen=True)
class CausalConfig:
    chunk_size: Count | None
    local_attn_size: int | None
    sink_size: Natural | None


def causal_student(
    cfg: CausalConfig, shop: VisionWorkshop, teacher: Origin
) -> tuple[Origin, Causality]:
    """A setting that is null comes from the model that it starts from, if that is causal."""
    origin = student_origin(shop, teacher)
    if origin.family != "wan":
        raise UserError(
            f"solver={shop.cfg.solver} needs videos and a Wan model. Try dset=moving_digits or "
            "dset=videos."
        )
    given = {key: value for key, value in plain(cfg).items() if value is not None}
    causality = parse(Causality, origin.was_causal | given, "causal.")
    return replace(origin, config=origin.config | {"causal": plain(causality)}), causality
