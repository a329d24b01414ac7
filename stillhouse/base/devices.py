"""Choosing a device by name."""

import torch

from .errors import UserError, unknown


def pick_device(name: str | torch.device | None, local_rank: int = 0) -> torch.device:
    """Resolve a device's name.

    `auto` or None is this rank's CUDA device if there is one, else the CPU (on a Mac too).
    """
    if name is None or name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise unknown("device", str(name), ["auto", "cpu", "cuda", "cuda:N"])
    if kind == "cpu":
        return torch.device("cpu")
    number, visible = int(index or local_rank), torch.cuda.device_count()
    if number >= visible:
        raise UserError(
            f"device={name} needs CUDA device {number}, but torch sees {visible}. Try device=cpu."
        )
    return torch.device("cuda", number)
