"""Describes a model that a job names, without downloading its weights."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..base import hub
from ..base.errors import UserError
from ..base.links import PRETRAINED, SIG
from ..cards import named
from ..cards.dependency_copies import SMALL_BYTES
from ..cards.references import resolve
from ..cards.toys import toys
from ..models.wan.family import WanFamily
from .config_files import options
from .defaults import shipped


@dataclass(frozen=True)
class Wan:
    """A model that a job names. The defaults describe the released Wan 2.1."""

    reference: str
    has_vae: bool = True
    side_multiple: int = 16  # in pixels
    time_factor: int = 4
    is_large: bool = True
    is_causal: bool = False
    teacher: str | None = None  # of a distilled model,
    origin: str | None = None  # and the model that it began as


def _on_the_hub(name: str) -> Wan:
    """Describe a model on the hub. Offline its name decides, and the run checks the rest."""
    kinds, last = hub.peek(name), name.rpartition("/")[2].lower()
    if kinds:
        fits = kinds.get("transformer") == WanFamily.denoiser_class
    else:
        fits = bool(re.search(r"wan[\d_.-]*(2[._]1|t2v)", last))
    if not fits or re.search(r"2[._]2|i2v|vace|flf2v", last):
        found = f"it is made of {', '.join(kinds.values())}" if kinds else "it is not a folder"
        raise UserError(f"{found}, and not a Wan 2.1 text-to-video model in diffusers' layout.")
    return Wan(PRETRAINED + name)


def describe(key: str, name: str) -> Wan:
    """Describe the model that a job's `key` names, by any reference or a bare hub id."""
    if name.startswith("wan/") and name in options("model"):
        name = shipped(f"model/{name}").get("pretrained", name)
    hub_id = name.removeprefix(PRETRAINED)
    local = name.startswith(SIG) or name in toys() or named.find_card(name)
    try:
        if not (local or Path(hub_id).expanduser().exists()) and hub.is_id(hub_id):
            return _on_the_hub(hub_id)
        saved = resolve(name)
        if not isinstance(saved.card.family, WanFamily):
            raise UserError(f"it is a {saved.card.model_family} model, and jobs train Wan.")
    except UserError as error:
        raise UserError(f"{key}={name}: {error}") from None
    model, parents = saved.empty(), saved.card.parents
    encoders = saved.encoders
    starts = (parents[role] for role in ("student", "teacher") if role in parents)
    distilled = "sigmas" in saved.card.sampler and "teacher" in parents
    return Wan(
        reference=name,
        has_vae=bool(encoders and encoders.has_vae),
        side_multiple=(model.size_multiple or 1) * (encoders.factor if encoders else 1),
        time_factor=encoders.time_factor if encoders else 1,
        is_large=saved.nbytes > SMALL_BYTES,
        is_causal=model.causal is not None,
        teacher=parents["teacher"].reference if distilled else None,
        origin=next(starts).reference if distilled else None,
    )
