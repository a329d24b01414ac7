"""A role's network: where it comes from, and how it is put on this run's devices."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from torch.distributed.device_mesh import DeviceMesh

from ..base.errors import UserError
from ..base.rng import seed_from
from ..data.images import LabelledImages
from ..engine import transforms
from ..engine.world import World
from ..models import empty_model
from ..models.base import Denoiser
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
    for what, theirs, ours in [("shape", shape, data.shape), ("classes", card.classes, data.classes)]:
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
    """Sharded while still on the meta device, so no rank ever holds more than its part."""
    model = empty_model(origin.family, origin.config)
    transforms.freeze(model, freeze)
    if not trained:
        model.requires_grad_(False).eval()
    if cfg.activation_checkpointing:
        transforms.recompute_activations(model.blocks)
    if cfg.compile:
        transforms.compile_blocks(model.blocks)
    if mesh:
        transforms.shard(model, model.blocks, mesh)
    model.to_empty(device=world.device)
    if origin.saved:
        fill(model, read_weights(origin.saved.weights), origin.saved.weights)
    else:
        fill(model, model.initial_weights(seed_from(cfg.seed, "weights")))
    return model
