"""Registers a plug-in's kind of data, and checks that its examples are what it declares."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.errors import UserError
from ..cards.saved import SavedModel
from ..config.data_kinds import DATA_KINDS, DataKind, Datasets, DatasourceConfig
from ..config.denoiser_schema import DenoiserRun
from ..config.schema import SPLITS
from ..data.batch import Dataset, Rows
from ..modalities.kinds import modality_of_shape
from .datasets import refuse_paths

Read = TypeVar("Read", bound=Callable[[Any, str], Dataset])

_CHECKED = 2  # examples of each split
_FAR_OUTSIDE = 2  # a value that no noise added to [-1, 1] explains


def register_dataset(
    name: str, schema: type[DatasourceConfig] | None = None, reads_paths: bool = False
) -> Callable[[Read], Read]:
    """Decorate `read(datasource, split)`, which returns a `Dataset`, as `datasource.kind=NAME`.

    `datasource` has the type `schema`. Its four paths are refused, unless `reads_paths`.
    """

    def register(read: Read) -> Read:
        def splits(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
            if not reads_paths:
                refuse_paths(cfg)
            datasets = {split: read(cfg.datasource, split) for split in SPLITS}
            for split, data in datasets.items():
                if problem := _problem(data):
                    raise UserError(f"The {split} split of datasource.kind={name} {problem}.")
            return datasets

        def downloads(cfg: DenoiserRun, fresh: bool) -> list[str]:
            try:
                data = read(cfg.datasource, "train")
                takes_text = data.captioned or modality_of_shape(data.shape).needs_text
            except (OSError, UserError):  # the data need not be here, and may have captions
                takes_text = True
            return [cfg.model.text_encoder] * (fresh and takes_text)

        keys = ("model.text_encoder",)
        kind = DataKind(splits, schema or DatasourceConfig, keys, downloads=downloads)
        DATA_KINDS.register(name, kind, read)
        return read

    return register


def _problem(data: Dataset) -> str | None:
    """How a dataset's first examples differ from what it declares, if they do."""
    if not (isinstance(data, Dataset) and isinstance(getattr(data, "shape", None), tuple)):
        return "must be an api.Dataset whose `shape` is a tuple"
    if not (count := min(len(data), _CHECKED)):
        return "is empty"
    rows = data.read(list(range(count)))
    if not (isinstance(rows, Rows) and isinstance(x := rows.x, Tensor)):
        return "must read its examples as api.Rows of a tensor"
    if (x.shape, x.dtype) != ((count, *data.shape), torch.float32):
        return f"must read float32 {[count, *data.shape]}, not {x.dtype} {list(x.shape)}"
    modality = modality_of_shape(data.shape)
    if modality.bounded and not data.latent and (most := float(x.abs().max())) > _FAR_OUTSIDE:
        return f"holds {modality.name}, whose values must be in [-1, 1], but reads {most:g}"
    return _condition_problem(data, rows.cond, count)


def _condition_problem(data: Dataset, cond: object, count: int) -> str | None:
    if data.classes:
        good = isinstance(cond, Tensor) and (cond.shape, cond.dtype) == ((count,), torch.int64)
        good = good and isinstance(data.classes, tuple)
        return None if good else "needs a tuple of `classes`, and an int64 tensor of labels [B]"
    if data.captioned:
        good = isinstance(cond, list) and [type(each) for each in cond] == [str] * count
        return None if good else "is `captioned`, so it must read a list with a text for each row"
    if cond is None or (isinstance(cond, Condition) and data.text_width):
        return None
    return "reads labels or captions, but sets neither `classes` nor `captioned`"
