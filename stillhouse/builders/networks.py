"""A role's network: where it comes from, and how it is put on this run's devices."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from ..base.errors import UserError
from ..base.rng import seed_from
from ..cards.saved import SavedModel
from ..config.schema import LoraConfig, RunConfig
from ..engine import transforms
from ..engine.sharding import Meshes, shard
from ..models.base import Denoiser, Network
from ..models.critic import Critic
from ..models.experts import TwoExperts, run_experts_together
from ..models.family import FAMILIES
from ..models.lora import Lora, base_parameters, initial_adapters
from ..models.sequence import SequenceGroup, share_samples
from ..models.weights import Weights, completed, fill, materialise
from .initial_lora import InitialLora

logger = logging.getLogger(__name__)

N = TypeVar("N", bound=Network)
_TRAINED = ("model", "student")  # the roles that a run may be for


@dataclass(frozen=True)
class ModelSource:
    """An architecture, with saved weights or none."""

    family: str
    config: dict[str, Any]
    saved: SavedModel | None = None
    stand_in: bool = False  # for a parent that is yet to be trained
    restored: bool = False  # its weights will come from a training state
    was_causal: dict[str, int] = field(default_factory=dict)  # its card's settings; it is not here
    amend: Callable[[Weights], Weights] = lambda fresh: fresh  # with no saved ones

    def resumed(self) -> "ModelSource":
        """The source of a resumed model. The engine restores all but a base beneath adapters."""
        assert self.saved
        return replace(self, saved=self.saved.base, restored=True)


@dataclass
class NetworkBuilder(Generic[N]):
    """Builds networks on the meta device, so that no rank holds more than its part of one."""

    cfg: RunConfig
    device: torch.device
    meshes: Meshes | None
    adapters: LoraConfig
    adapted: Collection[str] | None  # the roles that get them; None: all that train
    maximum: Callable[[list[bool]], Any] = field(default=list, kw_only=True)  # over all ranks
    shared: dict[str, dict[str, Tensor]] = field(default_factory=dict)  # frozen weights, by file
    initial: InitialLora | None = None  # of the model that the run is for
    sequence: SequenceGroup = field(default_factory=SequenceGroup)

    def lora(self, role: str, model: N) -> Lora | None:
        cfg = self.adapters
        if cfg.rank is None or (self.adapted and role not in self.adapted):
            return None
        if not (cfg.target_modules or model.lora_targets):
            raise UserError(
                f"{type(model).__name__} names no layers for LoRA. Set lora.target_modules."
            )
        targets = cfg.target_modules or model.lora_targets
        if self.initial and role in _TRAINED:
            targets = self.initial.targets(cfg.target_modules, model.lora_targets)
        return Lora(cfg.rank, cfg.alpha or float(cfg.rank), targets)

    def network(self, role: str | None, source: ModelSource, freeze: Sequence[str] = ()) -> N:
        """Build the network of a role. With no role, it is frozen."""
        model = self._adapted(role, source)
        if role:
            transforms.freeze(model, freeze)
        self._place(role, source, model, model)
        return model if role else model.eval()

    def critic(self: "NetworkBuilder[Denoiser]", source: ModelSource, with_head: bool) -> Critic:
        denoiser = self._adapted("critic", source)
        with torch.device("meta"):
            critic = Critic(denoiser, with_head)
        if self.cfg.execute_only:  # no stage calls it, so it gets no memory
            return critic
        self._place("critic", source, critic, denoiser)
        if critic.head:
            fill(critic.head, critic.head.initial_weights(seed_from(self.cfg.seed, "head")))
        return critic

    def _adapted(self, role: str | None, source: ModelSource) -> N:
        model: N = FAMILIES[source.family].empty(source.config)
        share_samples(model, self.sequence, source.family)
        if role is None:
            model.requires_grad_(False)
        elif lora := self.lora(role, model):
            if not (source.saved or source.stand_in):
                raise UserError(
                    "lora.rank adapts a trained model, and this run has none. Set continue_from."
                )
            for name, module in model.named_modules():
                if getattr(module, "track_running_stats", False):
                    raise UserError(
                        f"lora.rank cannot adapt a model whose {name} keeps running statistics: "
                        "they would train, and no adapter holds them."
                    )
            lora.inject(model)
            for name in model.additions():  # which would stay at zero
                if not hasattr(model.get_submodule(layer := name.rpartition(".")[0]), "lora_A"):
                    raise UserError(f"lora.target_modules must include {layer.split('.')[-1]}.")
        return model

    def _place(self, role: str | None, source: ModelSource, root: nn.Module, model: N) -> None:
        cfg, saved = self.cfg, source.saved
        lora = self.lora(role, model) if role else None
        frozen, homes = role is None or lora is not None, base_parameters(model)
        rounded = transforms.autocast_layers(model) if cfg.autocast else set()
        if frozen:
            transforms.store_as_autocast_would(rounded & {module for module, _ in homes.values()})
        key = str(saved.weights) if saved else ""
        shared = self.shared.get(key, {}) if frozen and (saved or source.stand_in) else {}
        on_host = role is None and cfg.offload.frozen and not shared
        if role is None and cfg.offload.frozen and shared:
            logger.warning("offload.frozen leaves in place the weights that other roles share.")
        self._wrap(model, on_host)
        blocks = model.repeated_blocks()
        if self.meshes:
            meshes = (t.device_mesh for t in shared.values() if isinstance(t, DTensor))
            mesh = next(meshes, None) or self.meshes.for_network(root)
            logger.info("The %s is sharded over %d ranks.", role or "frozen model", mesh.shape[-1])
            shard(root, blocks, mesh, rounded, on_host, isinstance(model, TwoExperts))
            run_experts_together(model, self.maximum)

        for name in shared.keys() & homes.keys():
            setattr(*homes[name], nn.Parameter(shared[name], requires_grad=False))
        self._materialise(root, [p for block in blocks for p in block.parameters() if on_host])
        base = {name: getattr(*home).detach() for name, home in homes.items()}
        base |= _stored_buffers(model)
        self._fill(source, base, shared, model.additions())
        if frozen and not on_host:
            self.shared[key] = base
        if lora:
            self._start_adapters(model, role, lora)

    def _wrap(self, model: N, on_host: bool) -> None:
        cfg, blocks = self.cfg, model.repeated_blocks()
        recompute = cfg.activation_checkpointing
        if not blocks and (cfg.compile or recompute or on_host):
            logger.warning(
                "compile and activation_checkpointing have no effect%s: %s has no repeated_blocks.",
                *(", nor has offload.frozen" * on_host, type(model).__name__),
            )
        if recompute == "selective" and getattr(model, "sparsity", None) is not None:
            logger.warning("activation_checkpointing=selective recomputes sparse attention too.")
            recompute = True
        if recompute and on_host:  # a selective recomputation would not fetch the weights again
            recompute = True
        transforms.wrap_blocks(
            blocks,
            compile=cfg.compile,
            recompute=recompute,
            offload_activations=cfg.offload.activations,
            fetch_to=self.device if on_host and not self.meshes else None,  # FSDP fetches its own
        )

    def _start_adapters(self, model: N, role: str | None, lora: Lora) -> None:
        fresh = initial_adapters(model, seed_from(self.cfg.seed, "lora", role))
        fill(model, self.initial.over(fresh, lora) if self.initial and role in _TRAINED else fresh)

    def _materialise(self, root: nn.Module, on_host: Sequence[Tensor]) -> None:
        materialise(root, self.device, on_host)

    def _fill(
        self,
        source: ModelSource,
        base: dict[str, Tensor],
        shared: Mapping[str, Tensor],
        additions: Mapping[str, tuple[int, ...]],
    ) -> None:
        if shared:
            for name, tensor in base.items():
                if name not in shared:  # an addition
                    tensor.zero_()
                elif not (isinstance(tensor, DTensor) or tensor.is_set_to(shared[name])):
                    tensor.copy_(shared[name])  # a buffer, which each role has for itself
        elif source.saved:
            fill(base, completed(source.saved.tensors(), additions), source.saved.weights)
        elif not source.restored:
            family, seed = FAMILIES[source.family], seed_from(self.cfg.seed, "weights")
            fill(base, source.amend(family.initial_weights(source.config, seed)))


def _stored_buffers(model: nn.Module) -> dict[str, Tensor]:
    """The buffers that a checkpoint holds, by their names."""
    return {
        name: buffer
        for path, module in model.named_modules()
        for name, buffer in module.named_buffers(path, recurse=False)
        if name.rpartition(".")[2] not in module._non_persistent_buffers_set
    }
