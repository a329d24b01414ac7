"""The size that a run trains at, from its data and from `dataset.height` and the like."""

import logging
from collections.abc import Callable

from ..base.errors import UserError
from ..cards.saved import SavedModel
from ..config.denoiser_schema import DenoiserRun
from ..data.batch import Dataset
from ..data.buckets import Shape, in_words
from ..pipelines.sizes import sized

logger = logging.getLogger(__name__)


def wished_shape(cfg: DenoiserRun, lead: SavedModel) -> Shape:
    """The shape for data that has none: the model's, unless the config gives a size."""
    wish, model = cfg.dataset, lead.empty()
    try:
        channels, *frames, height, width = sized(
            model.shape, model.size_multiple, lead.encoders, wish.height, wish.width
        )
    except UserError as error:
        raise UserError(f"dataset.{error}") from None
    return channels, *(wish.latent_frames or count for count in frames), height, width


def usual_shape(
    cfg: DenoiserRun, data: Dataset, seen: Callable[[Shape], Shape], factor: int
) -> Shape:
    """The shape for a run's card: the data's commonest, among those of the config's size.

    `seen` converts a stored shape to the model's, which has `factor` pixels to each place. Training
    resizes nothing, so a size that the data lacks is refused, or for pictures of one shape unused.
    """
    wish, shapes = cfg.dataset, {shape: seen(shape) for shape in data.shapes}
    if len(data.shape) != 4 and not data.buckets:
        _warn_of_unused_sides(cfg, seen(data.shape), factor)
        return seen(data.shape)
    for name, axis in (("height", -2), ("width", -1)):
        pixels, sides = getattr(wish, name), sorted({s[axis] * factor for s in shapes.values()})
        if pixels not in (None, *sides):
            raise UserError(
                f"dataset.{name}={pixels}, but the data's {name} is "
                f"{' or '.join(map(str, sides))}. Leave it out, or prepare the data at that size."
            )
        shapes = {k: s for k, s in shapes.items() if pixels in (None, s[axis] * factor)}
    if (wish.latent_frames or 0) > (longest := max(seen(shape)[1] for shape in data.shapes)):
        logger.warning("Training on %d latent frames, as the clips have no more.", longest)
    if not data.buckets:
        return seen(data.shape)
    if cfg.stays_causal():  # past its own length, it moves the positions of its cached frames
        frames = max(shape[1] for shape in shapes)
        shapes = {k: s for k, s in shapes.items() if k[1] == frames}
    usual = shapes[data.buckets.commonest(shapes)]
    logger.info(
        "Training on %d shape(s). The model will sample at %s by default.",
        *(len(data.buckets.members()), in_words([side * factor for side in usual[-2:]])),
    )
    return usual


def _warn_of_unused_sides(cfg: DenoiserRun, shape: Shape, factor: int) -> None:
    """Warn of a size that pictures do not have. `unused_keys` covers data that never reads one."""
    remedy = "Set dataset.latent_size" if cfg.data_kind.synthetic else "Prepare it at that size"
    for name, side in zip(("height", "width"), shape[1:], strict=False):
        pixels = getattr(cfg.dataset, name)
        if f"dataset.{name}" in cfg.data_kind.keys and pixels not in (None, side * factor):
            logger.warning(
                "dataset.%s=%d has no effect: the data's %s is %d. %s.",
                *(name, pixels, name, side * factor, remedy),
            )
