"""Reading and writing tensors, without running any code that the input names."""

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from . import files
from .errors import UserError


def write_tensors(tensors: dict[str, Tensor], path: Path, metadata: dict[str, str]) -> None:
    """Write a safetensors file atomically."""
    with files.replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode  # safetensors ignores the umask
        try:
            save_file(tensors, partial, metadata)
        except SafetensorError as error:
            raise UserError(f"Could not write {path}: {error}") from None
        partial.chmod(mode)


def read_tensors(path: Path) -> dict[str, Any]:
    """Read a dictionary that `torch.save` wrote."""
    try:
        content = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # a damaged pickle can fail in any way
        reason = "it is damaged, or holds more than tensors and plain values"
        raise UserError(
            f"Cannot read {path}: {getattr(error, 'strerror', None) or reason}."
        ) from None
    if not isinstance(content, dict):
        raise UserError(f"{path} holds a {type(content).__name__}, not a dictionary of tensors.")
    return content


def _load(data: bytes) -> Any:
    return torch.load(io.BytesIO(data), "cpu", weights_only=True)


def _rebuild(storage: Any, offset: int, size: Any, stride: Any, *_: Any) -> Any:
    return torch._utils._rebuild_tensor(storage, offset, size, stride)


_PARTS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: text.encode("latin1"),  # bytes, before protocol 3
    "torch._utils._rebuild_tensor_v2": _rebuild,
    "torch._utils._rebuild_parameter": lambda data, *_: data,
    "torch.storage._load_from_bytes": _load,  # torch's own is an unrestricted torch.load
}


class _TensorUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        part = _PARTS.get(f"{module}.{name}")
        if part is None:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return lambda *arguments: part(*arguments)  # a new object, since a pickle can alter it


def unpickle_tensor(data: bytes) -> Tensor:
    """Load one tensor from `pickle.dumps` or `torch.save`. Raises ValueError for all else."""
    try:
        zipped = data.startswith(b"PK")
        value = _load(data) if zipped else _TensorUnpickler(io.BytesIO(data)).load()
    except Exception as error:  # a damaged pickle can fail in any way
        raise ValueError(str(error).partition("\n")[0][:120] or type(error).__name__) from None
    if not isinstance(value, Tensor):
        raise ValueError(f"it is a {type(value).__name__}")
    return value.detach()
