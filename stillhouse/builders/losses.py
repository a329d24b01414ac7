"""Builds a loss from its name."""

from typing import Any

from torch import nn

from ..base.errors import UserError, unknown
from ..base.schema import merged, parse
from ..config.defaults import Node, as_dict, shipped
from ..losses import sisnr, spectra

LOSSES: dict[str, tuple[Any, Any]] = {  # each one's settings, and its module
    "l1": (None, nn.L1Loss),
    "l2": (None, nn.MSELoss),
    "mel": (spectra.MelConfig, spectra.Mel),
    "mrstft": (spectra.MultiResolutionSTFTConfig, spectra.MultiResolutionSTFT),
    "msspec": (spectra.MultiScaleMelConfig, spectra.MultiScaleMel),
    "sisnr": (sisnr.SISNRConfig, sisnr.SISNRLoss),
}


def get_loss(name: str, cfg: Node | None = None) -> Any:
    """Build a loss module, from (estimate, target) to a mean. Its settings are `cfg[name]`.

    Those that need the audio's rate take `sample_rate` from there, or else from `cfg`.
    """
    if name not in LOSSES:
        raise unknown("loss", name, LOSSES)
    (schema, kind), data = LOSSES[name], as_dict(cfg or {})
    own = data.get(name) or {}
    if schema is None:
        if own:
            raise UserError(f"The loss {name!r} takes no settings, but was given {own}.")
        return kind()
    rate = (
        {"sample_rate": data["sample_rate"]} if data.get("sample_rate") and name != "mrstft" else {}
    )
    return kind(parse(schema, merged(shipped("solver/compression")[name] | rate, own), f"{name}."))
