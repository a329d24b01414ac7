"""Fashion-MNIST, from its four IDX files, gzipped or not."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..base.errors import UserError
from .images import LabelledImages

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
CLASSES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def read_fashion_mnist(folder: Path, part: str) -> LabelledImages:
    """Read Fashion-MNIST. `part` is `train` or `t10k`, as in the files' names."""
    images_path = _find(folder, f"{part}-images-idx3-ubyte")
    labels_path = _find(folder, f"{part}-labels-idx1-ubyte")
    images, labels = read_idx(images_path, ndim=3), read_idx(labels_path, ndim=1).long()
    if len(images) != len(labels):
        raise UserError(
            f"{images_path} holds {len(images)} images, but {labels_path} {len(labels)} labels."
        )
    if labels.max() >= len(CLASSES):
        raise UserError(f"{labels_path} holds the label {labels.max()}; Fashion-MNIST has 0 to 9.")
    return LabelledImages(images[:, None], labels, CLASSES)


def read_idx(path: Path, ndim: int) -> Tensor:
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):  # by content: browsers unpack files and keep the suffix
            data = gzip.decompress(data)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}") from None
    header = 4 + 4 * ndim
    if len(data) < header or data[:4] != bytes([0, 0, 8, ndim]):
        raise UserError(f"{path} is not an IDX file of bytes with {ndim} dimensions.")
    shape = struct.unpack(f">{ndim}I", data[4:header])
    if len(data) == header or len(data) - header != math.prod(shape):
        raise UserError(
            f"{path} is empty or cut short: it declares the shape {list(shape)}, but holds "
            f"{len(data) - header} bytes."
        )
    return torch.from_numpy(np.frombuffer(data, np.uint8, offset=header).reshape(shape).copy())


def _find(folder: Path, name: str) -> Path:
    files = sorted(folder.iterdir()) if folder.is_dir() else []
    for path in files:
        if path.is_file() and path.name.lower().removesuffix(".gz").replace(".", "-") == name:
            return path
    raise UserError(
        f"Found no {name}[.gz] in {folder}.\nInstall Debian's dataset-fashion-mnist, or set "
        "datasource.train to a folder with Fashion-MNIST's four IDX files."
    )
