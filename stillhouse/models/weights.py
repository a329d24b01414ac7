"""Moving weights between files and networks, sharded or not."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor

from ..base.errors import UserError
from ..base.tensors import read_tensors, write_tensors

Weights = Iterable[tuple[str, Tensor]]

PICKLED = (".bin", ".pt", ".pth")


def whole(tensor: Tensor) -> Tensor:
    """Gather a tensor that may be sharded. Every rank must call it."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def read_weights(
    path: Path, wanted: Callable[[str], bool] = lambda name: True
) -> Iterator[tuple[str, Tensor]]:
    try:
        if path.suffix.lower() in PICKLED:
            state = read_tensors(path)
            if not all(isinstance(value, Tensor) for value in state.values()):
                raise UserError(f"Cannot read the weights in {path}: it is not a flat state dict.")
            yield from ((name, value) for name, value in state.items() if wanted(name))
            return
        with safe_open(path, framework="pt") as file:
            for name in filter(wanted, file.keys()):
                yield name, file.get_tensor(name)
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read the weights in {path}: {error}") from None


def read_loose_weights(path: Path) -> dict[str, Tensor]:
    """Read a file as people share them: a pickle may keep its tensors under `state_dict`."""
    if path.suffix.lower() == ".gguf":
        raise UserError(f"{path} is a GGUF file, which is not supported. Use safetensors.")
    if path.suffix.lower() not in (*PICKLED, ".ckpt"):
        return dict(read_weights(path))
    state = read_tensors(path)
    state = state["state_dict"] if isinstance(state.get("state_dict"), dict) else state
    if not all(isinstance(k, str) and isinstance(v, Tensor) for k, v in state.items()):
        raise UserError(f"Cannot read the weights in {path}: it is not a flat state dict.")
    return state


def write_weights(weights: Weights, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_tensors({name: tensor.contiguous() for name, tensor in weights}, path, {"format": "pt"})


def digest_of(model: nn.Module) -> str:
    """A hash of a model's tensors, whatever file they came from."""
    digest = hashlib.sha256()
    for name, tensor in sorted(model.state_dict().items()):
        digest.update(name.encode() + tensor.float().cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()


def completed(weights: Weights, zeros: Mapping[str, tuple[int, ...]]) -> Weights:
    """Yield `weights`, then zeros of the given shapes for the names that they lack."""
    lacking = dict(zeros)
    for name, tensor in weights:
        lacking.pop(name, None)
        yield name, tensor
    yield from ((name, torch.zeros(shape)) for name, shape in lacking.items())


def under(prefix: str, weights: Weights) -> Weights:
    """The tensors whose names begin with `prefix`, without it."""
    return ((name.removeprefix(prefix), t) for name, t in weights if name.startswith(prefix))


def materialise(module: nn.Module, device: torch.device, on_host: Sequence[Tensor] = ()) -> None:
    """Give memory to the tensors that have none, and move the rest. `on_host` get the host's."""
    hosted = set(on_host)

    def placed(tensor: Tensor) -> Tensor:
        if tensor in hosted:  # FSDP pins its own shards
            pin = device.type == "cuda" and not isinstance(tensor, DTensor)
            return torch.empty_like(tensor, device="cpu", pin_memory=pin)
        return torch.empty_like(tensor, device=device) if tensor.is_meta else tensor.to(device)

    if hosted or any(t.device != device for t in (*module.parameters(), *module.buffers())):
        module._apply(placed)


@contextmanager
def copied_to(module: nn.Module, device: torch.device) -> Iterator[None]:
    """Give a frozen module copies of its parameters on a device for a while. None is sent back."""
    homes = [
        (layer, name, parameter)
        for layer in module.modules()
        for name, parameter in layer.named_parameters(recurse=False, remove_duplicate=False)
    ]
    copies = {p: nn.Parameter(p.to(device, non_blocking=True), False) for p in module.parameters()}
    for layer, name, parameter in homes:
        setattr(layer, name, copies[parameter])
    try:
        yield
    finally:
        for layer, name, parameter in homes:
            setattr(layer, name, parameter)


@torch.no_grad()
def fill(
    model: nn.Module | Mapping[str, Tensor], weights: Weights, source: object = "the given weights"
) -> None:
    """Load weights one tensor at a time, each rank keeping its shard. Every name must match."""
    targets = model.state_dict() if isinstance(model, nn.Module) else dict(model)
    for name, value in weights:
        target = targets.pop(name, None)
        if target is None or target.shape != value.shape:
            wanted = "no such tensor" if target is None else list(target.shape)
            raise UserError(
                f"{name} is {list(value.shape)} in {source}, but the model has {wanted}."
            )
        if isinstance(target, DTensor):
            mesh, placements = target.device_mesh, target.placements
            value = distribute_tensor(value, mesh, placements, src_data_rank=None)
        target.copy_(value)
    if targets:
        raise UserError(f"Missing from {source}: the tensors {', '.join(list(targets)[:5])}.")
