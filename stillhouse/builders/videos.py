"""What a run on videos needs beside a run on images: its data's size, and clips to render."""

import logging
from pathlib import Path

from ..base.errors import UserError
from ..base.rng import CPU
from ..cards.saved import SavedModel
from ..config.denoiser_schema import DenoiserRun
from ..data.batch import Dataset
from ..data.fastvideo import FastVideoRows
from ..data.parquet_rows import parquet_files
from ..data.prepared import is_prepared, read_index
from ..data.prepared_videos import PreparedVideos, VideoIndex
from ..data.prompts import Prompt, PromptList, read_prompts
from ..modalities.video import Shot
from ..models.base import Denoiser
from ..models.encoders import Encoders
from ..pipelines.sizes import sized

logger = logging.getLogger(__name__)


def encoders_of(lead: SavedModel | None) -> Encoders | None:
    return Encoders(lead.card.encoders, CPU) if lead and lead.card.encoders else None


def read_videos(path: Path, cfg: DenoiserRun, lead: SavedModel | None) -> Dataset:
    """Prepared data, FastVideo's Parquet files, or a list of prompts."""
    frames, encoders = cfg.dataset.latent_frames, encoders_of(lead)
    if path.is_file() and path.suffix.lower() != ".parquet":
        return PromptList(path)
    if not is_prepared(path) and parquet_files(path):
        vae = encoders.vae if encoders else None
        return FastVideoRows(path, frames, vae.statistics(4) if vae else None)
    if frames and encoders and not read_index(path, VideoIndex).encoders:  # it holds pixels
        frames = encoders.pixel_frames(frames)
    return PreparedVideos(path, frames)


def wished_shape(cfg: DenoiserRun, lead: SavedModel) -> tuple[int, ...]:
    """For data that has no size of its own: the model's, unless the config gives one."""
    wish = cfg.dataset
    try:
        channels, frames, *size = sized(lead.empty(), encoders_of(lead), wish.height, wish.width)
    except UserError as error:
        raise UserError(f"dataset.{error}") from None
    return channels, wish.latent_frames or frames, *size


def check_size(cfg: DenoiserRun, shape: tuple[int, ...], factor: int) -> None:
    """Clips are not resized in training."""
    for name, side in zip(("height", "width"), shape[2:], strict=True):
        if (wish := getattr(cfg.dataset, name)) not in (None, side * factor):
            raise UserError(
                f"dataset.{name}={wish}, but the data's {name} is {side * factor}. Leave it out, "
                "or prepare the clips at that size."
            )
    if (cfg.dataset.latent_frames or 0) > shape[1]:
        logger.warning("Training on %d latent frames, as the clips have no more.", shape[1])


def get_shots(
    cfg: DenoiserRun, model: Denoiser, encoders: Encoders | None
) -> tuple[list[Shot], tuple[int, ...]]:
    """Those of the config's prompts, and the shape of any others."""
    prompts = [Prompt(str(text), "generate.prompts") for text in cfg.generate.prompts or ()]
    if cfg.generate.prompts_file:
        prompts += read_prompts(Path(cfg.generate.prompts_file).expanduser())
    if prompts and not encoders:
        raise UserError("There are prompts to render, but this model has no way to read a prompt.")
    try:
        usual = sized(model, encoders, frames=cfg.generate.frames)
    except UserError as error:
        raise UserError(f"generate.{error}") from None
    shots = []
    for each in prompts:
        frames, steps = each.num_frames or cfg.generate.frames, each.num_inference_steps
        try:
            shots.append(
                Shot(each.caption, sized(model, encoders, each.height, each.width, frames), steps)
            )
        except UserError as error:
            raise UserError(f"{each.where}: {error}") from None
    return shots, usual
