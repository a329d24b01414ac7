"""Reading a run's videos, and the clips that it holds out."""

from pathlib import Path

from ..cards.saved import SavedModel
from ..config.data_kinds import Datasets
from ..config.denoiser_schema import DenoiserRun
from ..data.batch import Dataset, fixed_order
from ..data.fastvideo import FastVideoRows
from ..data.parquet_rows import parquet_files
from ..data.prepared import is_prepared, read_index
from ..data.prepared_videos import PreparedVideos, VideoIndex
from ..data.prompts import PromptList

ENOUGH_CLIPS = 8  # to hold some out
_ONE_IN, _FEWEST, _MOST = 10, 2, 64  # held-out clips


def read_videos(path: Path, cfg: DenoiserRun, lead: SavedModel | None) -> Dataset:
    """Open prepared data, FastVideo's Parquet files, or a list of prompts."""
    frames, encoders = cfg.dataset.latent_frames, lead.encoders if lead else None
    if path.is_file() and path.suffix.lower() != ".parquet":
        return PromptList(path)
    if not is_prepared(path) and parquet_files(path):
        vae = encoders.vae if encoders else None
        return FastVideoRows(path, frames, vae.statistics(4) if vae else None)
    if frames and encoders and not read_index(path, VideoIndex).encoders:  # it holds pixels
        frames = encoders.pixel_frames(frames)
    return PreparedVideos(path, frames)


def with_clips_held_out(datasets: Datasets) -> Datasets:
    """Move some training clips to the scored splits that have none of their own.

    The choice depends on the number of clips alone, so a teacher and its students share it.
    """
    clips = datasets["train"]
    if datasets["valid"] is not clips or not clips.has_samples or len(clips) < ENOUGH_CLIPS:
        return datasets
    count = min(max(len(clips) // _ONE_IN, _FEWEST), _MOST)
    held, rest = (
        clips.subset(sorted(part.tolist()))  # Parquet is best read in order
        for part in fixed_order(len(clips)).tensor_split([count])
    )
    scored = {name: held for name in ("valid", "evaluate") if datasets[name] is clips}
    return datasets | scored | {"train": rest}
