"""Models with sizes and no weights, and a solver that is made of them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn
from torch._guards import active_fake_mode
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily

from ..base import hub
from ..base.errors import UserError
from ..base.links import PRETRAINED
from ..builders.networks import ModelSource, N, NetworkBuilder
from ..cards.references import follow, resolve
from ..cards.saved import SavedModel
from ..config.schema import AUTO, RunConfig
from ..engine.solver import Solver
from .encoders import Encoder
from .releases import at_hand, released_card


@dataclass(frozen=True)
class MetaSetup:
    """The real solver, on batches that have only shapes."""

    solver: Solver
    data: Any  # what its `step` takes
    frozen: Mapping[str, nn.Module]  # by role
    sample: str  # for people to read
    load: Callable[[int], object] = lambda samples: None  # the device's work for a rank's batch
    encoders: Mapping[str, Encoder] = field(default_factory=dict)


class MetaModel(SavedModel):
    """A saved model of which only the card is read."""

    sha256 = ""


def meta_model(reference: str) -> MetaModel:
    name = reference.removeprefix(PRETRAINED)
    if not (card := released_card(name) if name != reference else None):
        if name != reference:
            at_hand(hub.release_of(name))
        card = resolve(reference).card
    weights = card.checkpoint if card.encoders or name == reference else reference
    return MetaModel(reference, replace(card, checkpoint=weights, lora=None, base=None), follow)


def meta_models(cfg: RunConfig) -> dict[str, SavedModel]:
    """The models that a config names, by key. A plan treats `resume_from` as `continue_from`."""
    found: dict[str, SavedModel] = {}
    for key in cfg.REFERENCES:
        reference = getattr(cfg, key)
        if reference == AUTO and cfg.pretrained:  # a parent that is yet to be made from it
            reference = PRETRAINED + cfg.pretrained
        if reference not in (None, AUTO):
            try:
                found.setdefault(key.replace("resume", "continue"), meta_model(reference))
            except UserError as error:
                raise UserError(f"{key}: {error}") from None
    return found


@dataclass
class MetaNetworkBuilder(NetworkBuilder[N]):
    """Builds networks as ever, and gives them fake tensors in place of memory."""

    mode: FakeTensorMode | None = field(default_factory=active_fake_mode)

    def network(self, role: str | None, source: ModelSource, freeze: Sequence[str] = ()) -> N:
        with unset_fake_temporarily():
            return super().network(role, source, freeze)

    def _materialise(self, root: nn.Module, on_host: Sequence[torch.Tensor]) -> None:
        """Make tensors fake, but for parameters that roles share: torch cannot replace those."""
        with self.mode or nullcontext():
            for module in root.modules():
                for name, old in module.named_parameters(recurse=False):
                    if old.is_meta:
                        new = torch.empty(old.shape, dtype=old.dtype, device=self.device)
                        setattr(module, name, nn.Parameter(new, old.requires_grad))
                for name, buffer in module.named_buffers(recurse=False):
                    setattr(module, name, torch.empty_like(buffer, device=self.device))

    def _fill(self, *_: Any) -> None:
        pass

    def _start_adapters(self, *_: Any) -> None:
        pass
