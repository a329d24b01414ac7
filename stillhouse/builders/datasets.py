"""The four splits of a dataset, and the judge that scores against them."""

import functools
import hashlib
from pathlib import Path

import torch

from ..base.errors import UserError
from ..data.digits import read_digits
from ..data.idx import DEBIAN_FOLDER, read_fashion_mnist
from ..data.images import LabelledImages, class_labels
from ..metrics.pixels import PixelScorer
from ..solvers.judge import ImageJudge, Split
from .schema import DatasourceConfig, RunConfig

Datasets = dict[str, LabelledImages]  # by split

_SPLITS = ("train", "valid", "evaluate", "generate")
_HELD_OUT = 12  # one training image in this many validates, unless datasource.valid is set
_MAX_ROWS = 16


def get_datasets(cfg: RunConfig) -> Datasets:
    read = {"digits": _digits, "fashion_mnist": _fashion_mnist}[cfg.datasource.kind]
    datasets = read(cfg.datasource)
    for name in ("train", "valid", "evaluate"):
        wanted, images = getattr(cfg.dataset, name).num_samples, datasets[name]
        datasets[name] = images.spread(wanted)
        if len(datasets[name]) < 2:
            raise UserError(
                f"The {name} split needs at least 2 images, but has {len(datasets[name])}. Check "
                f"datasource.{name} and dataset.{name}.num_samples."
            )
    for name, images in datasets.items():
        if images.shape != datasets["train"].shape:
            raise UserError(
                f"The {name} images are {list(images.shape)}, but the training images "
                f"{list(datasets['train'].shape)}. Check datasource.{name}."
            )
    return datasets


def fingerprint(datasets: Datasets) -> str:
    """Changes with the content of any split that trains or scores."""
    parts = [datasets[name].fingerprint() for name in ("train", "valid", "evaluate")]
    return hashlib.sha256("".join(parts).encode()).hexdigest()


def get_judge(cfg: RunConfig, datasets: Datasets) -> ImageJudge:
    classes, prompts = datasets["train"].classes, cfg.generate.prompts
    shown = class_labels(prompts, classes) if prompts else torch.arange(len(classes))[:_MAX_ROWS]
    splits = {n: Split(datasets[n], getattr(cfg.dataset, n).batch_size) for n in _SPLITS[1:]}
    num_shown = cfg.dataset.generate.num_samples or len(shown)
    return ImageJudge(PixelScorer(datasets["train"]), splits, shown, num_shown)


def _digits(source: DatasourceConfig) -> Datasets:
    """Too few to hold any out, so the `nearest` score watches for copying."""
    for name in _SPLITS:
        if getattr(source, name) is not None:
            raise UserError(
                f"datasource.{name} is set, but the digits come with scikit-learn and read no "
                "folder. Did you mean dset=fashion_mnist?"
            )
    return dict.fromkeys(_SPLITS, read_digits())


def _fashion_mnist(source: DatasourceConfig) -> Datasets:
    @functools.cache
    def read(folder: str | None, part: str) -> LabelledImages:
        return read_fashion_mnist(Path(folder or DEBIAN_FOLDER).expanduser(), part)

    train = read(source.train, "train")
    if source.valid is None:
        kept = len(train) - max(len(train) // _HELD_OUT, 2)
        train, valid = train.subset(slice(kept)), train.subset(slice(kept, None))
    else:
        valid = read(source.valid, "t10k")
    return {
        "train": train,
        "valid": valid,
        "evaluate": read(source.evaluate or source.train, "t10k"),
        "generate": read(source.generate or source.evaluate or source.train, "t10k"),
    }
