"""A role's network: where it comes from, and how it is put on this run's devices."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh

from ..base.errors import UserError
from ..base.rng import seed_from
from ..data.images import LabelledImages
from ..engine import transforms
from ..engine.world import World
from ..models import empty_model
from ..models.base import Denoiser
from ..models.critic import Critic
from ..models.weights import fill, read_weights
from ..pipelines.references import SavedModel, resolve
from .schema import ModelConfig, RunConfig


@dataclass(frozen=True)
class Origin:
    """An architecture, with saved weights or none."""

    family: str
    config: dict[str, Any]
    saved: SavedModel | None = None


def fresh_origin(model: ModelConfig, data: LabelledImages) -> Origin:
    config, (channels, *size) = asdict(model), data.shape
    shape = {"channels": channels, "image_size": size, "num_classes": len(data.classes)}
    return Origin(config.pop("family"), shape | config)


def saved_origin(key: str, reference: str, data: LabelledImages) -> Origin:
    """The model that the config's `key` names, if it fits the data."""
    try:
        saved = resolve(reference)
        card = saved.card
        shape = empty_model(card.model_family, card.model_config).shape
    except UserError as error:
        raise UserError(f"{key}: {error}") from None
    for what, theirs, ours in [
        ("shape", shape, data.shape),
        ("classes", card.classes, data.classes),
    ]:
        if theirs != ours:
            raise UserError(
                f"{key}={reference} does not fit the data: it has the {what} {list(theirs)}, and "
                f"the data {list(ours)}.\nChoose the dset that it was trained on, or leave {key} "
                "out to train a model on this data."
            )
    return Origin(card.model_family, card.model_config, saved)


def get_model(
    origin: Origin,
    cfg: RunConfig,
    world: World,
    mesh: DeviceMesh | None,
    trained: bool = True,
    freeze: Sequence[str] = (),
) -> Denoiser:
    model = empty_model(origin.family, origin.config)
    transforms.freeze(model, freeze)
    if not trained:
        model.requires_grad_(False).eval()
    _place(model, model.blocks, cfg, world, mesh)
    _initialise(model, origin, cfg.seed)
    return model


def get_critic(
    origin: Origin, cfg: RunConfig, world: World, mesh: DeviceMesh | None, with_head: bool
) -> Critic:
    with torch.device("meta"):
        critic = Critic(empty_model(origin.family, origin.config), with_head)
    _place(critic, critic.denoiser.blocks, cfg, world, mesh)
    _initialise(critic.denoiser, origin, cfg.seed)
    if critic.head:
        fill(critic.head, critic.head.initial_weights(seed_from(cfg.seed, "head")))
    return critic


def _place(
    model: nn.Module, blocks: nn.ModuleList, cfg: RunConfig, world: World, mesh: DeviceMesh | None
) -> None:
    """Sharded while still on the meta device, so no rank ever holds more than its part."""
    if cfg.activation_checkpointing:
        transforms.recompute_activations(blocks)
    if cfg.compile:
        transforms.compile_blocks(blocks)
    if mesh:
        transforms.shard(model, blocks, mesh)
    model.to_empty(device=world.device)


def _initialise(model: Denoiser, origin: Origin, seed: int) -> None:
    if origin.saved:
        fill(model, read_weights(origin.saved.weights), origin.saved.weights)
    else:
        fill(model, model.initial_weights(seed_from(seed, "weights")))
