"""Training state on disk, through torch.distributed.checkpoint, without unpickling code."""

import pickle
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.checkpoint.metadata import Metadata, TensorStorageMetadata

from ..base.errors import UserError
from .world import World

warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")

_DCP = "torch.distributed.checkpoint"
_ALLOWED = {
    f"{_DCP}.metadata": {
        *("Metadata", "MetadataIndex", "StorageMeta", "TensorStorageMetadata"),
        *("ChunkStorageMetadata", "TensorProperties", "_MEM_FORMAT_ENCODING"),
    },
    f"{_DCP}.filesystem": {"_StorageInfo"},
    "torch": {"Size", *(name for name, v in vars(torch).items() if isinstance(v, torch.dtype))},
    "torch.serialization": {"_get_layout"},
    "pathlib": {"PosixPath"},
    "pathlib._local": {"PosixPath"},
}


class _MetadataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED.get(module, ()):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return super().find_class(module, name)


class _Reader(dcp.FileSystemReader):
    """A checkpoint reader that restricts what its index may unpickle, unlike the stock one."""

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        path = Path(self.path) / ".metadata"
        try:
            with path.open("rb") as file:
                metadata: Metadata = _MetadataUnpickler(file).load()
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            raise UserError(f"Refusing to load {path}: {error}.") from None
        return metadata


def saved_shapes(folder: Path) -> dict[str, torch.Size]:
    shapes = {}
    for name, entry in _Reader(folder).read_metadata().state_dict_metadata.items():
        if not isinstance(entry, TensorStorageMetadata):
            raise UserError(f"Refusing to load {folder}: {name} is not a tensor.")
        shapes[name] = entry.size
    return shapes


def save_tensors(tensors: Mapping[str, Tensor], folder: Path, world: World) -> None:
    try:
        dcp.save(
            dict(tensors),
            storage_writer=dcp.FileSystemWriter(folder, per_thread_copy_ahead=0),
            process_group=world.control,
            no_dist=world.size == 1,
        )
    except dcp.CheckpointException as error:  # a BaseException that wraps each rank's own
        cause, _ = next(iter(error.failures.values()))
        raise OSError(str(cause.__context__ or cause)) from cause


def load_tensors(
    tensors: Mapping[str, Tensor], folder: Path, world: World, partly: bool = False
) -> None:
    """Fill `tensors` in place, whatever layout saved them. Unless `partly`, none may be spare."""
    saved, wanted = saved_shapes(folder), {name: t.shape for name, t in tensors.items()}
    names = wanted if partly else saved | wanted
    odd = sorted(name for name in names if saved.get(name) != wanted.get(name))
    if odd:
        raise UserError(
            f"The training state in {folder.parent} does not fit this config: {len(odd)} tensors "
            f"are missing, spare or of another shape, such as {odd[0]}.\n"
            "To start from its weights alone, use continue_from."
        )
    dcp.load(
        dict(tensors),
        storage_reader=_Reader(folder),
        process_group=world.control,
        no_dist=world.size == 1,
    )
