"""The four splits of a dataset."""

import functools
from collections.abc import Callable
from pathlib import Path

import torch

from ..base.errors import UserError
from ..cards.saved import SavedModel
from ..config.denoiser_schema import DenoiserRun
from ..config.schema import SPLITS
from ..data.batch import FORM, Dataset, fixed_order
from ..data.digits import read_digits
from ..data.dummy import Dummy
from ..data.idx import DEBIAN_FOLDER, read_fashion_mnist
from ..data.images import LabelledImages
from ..data.latents import LatentFiles
from ..data.moving_digits import MovingDigits
from ..data.parquet import ParquetPairs
from ..data.prepared import PreparedImages
from .videos import read_videos, wished_shape

Datasets = dict[str, Dataset]  # by split

_HELD_OUT = 12  # one training image in this many validates, unless datasource.valid is set
_ENOUGH_TO_HOLD_OUT = 3000
_DUMMY_TOKENS = 77


def get_datasets(cfg: DenoiserRun, lead: SavedModel | None = None) -> Datasets:
    """`lead` is the model that the run starts from, for data that is shaped by it."""
    datasets = _KINDS[cfg.datasource.kind](cfg, lead)
    for name in ("train", "valid", "evaluate"):
        datasets[name] = datasets[name].spread(getattr(cfg.dataset, name).num_samples)
        if len(datasets[name]) < 2 and name != "train" and cfg.score.features:
            raise UserError(
                f"The {name} split needs at least 2 examples, but has {len(datasets[name])}. Check "
                f"datasource.{name} and dataset.{name}.num_samples, or set score.features=null."
            )
    for name, examples in datasets.items():
        for what in FORM:
            theirs, ours = getattr(examples, what), getattr(datasets["train"], what)
            if theirs != ours:
                raise UserError(
                    f"The {name} split has {what}={theirs}, but the training data {ours}. Check "
                    f"datasource.{name}."
                )
    return datasets


def _built_in(cfg: DenoiserRun, examples: Dataset) -> Datasets:
    for name in SPLITS:
        if getattr(cfg.datasource, name) is not None:
            raise UserError(
                f"datasource.{name} is set, but this data ({cfg.datasource.kind}) reads no folder. "
                "Did you mean dset=images, dset=videos, dset=latents, dset=parquet or "
                "dset=fashion_mnist?"
            )
    return dict.fromkeys(SPLITS, examples)


def _from_paths(cfg: DenoiserRun, read: Callable[[Path], Dataset]) -> Datasets:
    """A split that names no path of its own takes that of the split before it."""
    if cfg.datasource.train is None:
        raise UserError(f"dset={cfg.datasource.kind} needs its files. Set datasource.train=PATH.")
    datasets: Datasets = {}
    for name in SPLITS:
        if (text := getattr(cfg.datasource, name)) is not None:
            if not (path := Path(text).expanduser()).exists():
                raise UserError(f"datasource.{name}={text} does not exist.")
            examples = read(path)
        datasets[name] = examples
    return datasets


def _digits(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    """Too few to hold any out, so the `nearest` score watches for copying."""
    return _built_in(cfg, read_digits())


def _fashion_mnist(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    @functools.cache
    def read(folder: str | None, part: str) -> LabelledImages:
        return read_fashion_mnist(Path(folder or DEBIAN_FOLDER).expanduser(), part)

    source = cfg.datasource
    train = read(source.train, "train")
    if source.valid is None:
        kept = max(len(train) - max(len(train) // _HELD_OUT, 2), 1)
        train, valid = train.subset(slice(kept)), train.subset(slice(kept, None))
    else:
        valid = read(source.valid, "t10k")
    return {
        "train": train,
        "valid": valid,
        "evaluate": read(source.evaluate or source.train, "t10k"),
        "generate": read(source.generate or source.evaluate or source.train, "t10k"),
    }


def _images(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    datasets = _from_paths(cfg, PreparedImages)
    everything = datasets["train"]
    if cfg.datasource.valid is None and len(everything) >= _ENOUGH_TO_HOLD_OUT:
        order, count = fixed_order(len(everything)), len(everything) // _HELD_OUT
        held = everything.subset(order[:count].tolist())
        datasets = {name: held if each is everything else each for name, each in datasets.items()}
        datasets["train"] = everything.subset(torch.sort(order[count:]).values.tolist())
    shown = datasets["generate"]  # in the folder's order, neighbours are alike
    return datasets | {"generate": shown.subset(fixed_order(len(shown)).tolist())}


def _dummy(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    count, size = cfg.dataset.train.num_samples or 1024, cfg.dataset.latent_size
    if lead is None:
        return _built_in(cfg, Dummy(count, (4, *(size or (16, 16))), tuple("0123456789")))
    model, config = lead.empty(), lead.card.model_config
    if lead.card.model_family == "qwen_image":  # which has no size of its own
        size = size or config.get("size") or (32, 32)
    shape = (model.shape[0], *(size or model.shape[1:]))
    if model.makes_video:
        shape = wished_shape(cfg, lead)
    length = min(config.get("text_length", _DUMMY_TOKENS), _DUMMY_TOKENS)
    return _built_in(cfg, Dummy(count, shape, lead.card.classes, model.text_width, length))


def _latents(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    width = lead.empty().text_width if lead else 0
    return _from_paths(cfg, lambda path: LatentFiles(path, cfg.dataset.allow_missing_text, width))


def _parquet(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    size, scale = cfg.dataset.latent_size, cfg.dataset.timestep_scale
    return _from_paths(cfg, lambda path: ParquetPairs(path, size, scale))


def _moving_digits(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    clips = MovingDigits()
    return _built_in(cfg, clips) | {"generate": clips.subset(fixed_order(len(clips)).tolist())}


def _videos(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    return _from_paths(cfg, lambda path: read_videos(path, cfg, lead))


_KINDS = {
    "digits": _digits,
    "fashion_mnist": _fashion_mnist,
    "images": _images,
    "dummy": _dummy,
    "latents": _latents,
    "parquet": _parquet,
    "moving_digits": _moving_digits,
    "videos": _videos,
}
