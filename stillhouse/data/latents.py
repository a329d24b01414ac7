"""A folder of `.pth` files, each holding `latent_clean` and perhaps `text_embed`."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from ..base import files
from ..base.errors import UserError
from ..base.tensors import read_tensors
from .batch import Dataset, Rows, no_labels
from .conditions import of_texts

logger = logging.getLogger(__name__)

_CHECKED = 1000  # files that are read before training; the rest are checked as they come


class LatentFiles(Dataset):
    latent = True

    def __init__(self, folder: Path, allow_missing_text: bool, text_width: int = 0) -> None:
        """Open a folder of latents. `text_width` is the model's, if it is known to take a text."""
        self.folder, self.allow_missing_text = folder, allow_missing_text
        paths = files.visible_files(folder, (".pth", ".pt"))
        self.names = [str(path.relative_to(folder)) for path in paths]
        if not self.names:
            raise UserError(f"Found no .pth file in {folder}.")
        self._reported: set[int] = set()
        first = range(min(len(self), _CHECKED))
        self.shape = tuple(self._load(0)[0].shape)
        texts = (text for index in first if (text := self._load(index)[1]) is not None)
        self.text_width = next((text.shape[1] for text in texts), text_width)
        for index in first:
            self._example(index)
        if unused := read_tensors(paths[0]).keys() - {"latent_clean", "text_embed"}:
            logger.warning("In %s, these go unused: %s.", paths[0], ", ".join(map(str, unused)))
        if not self.text_width:
            logger.warning("The files in %s have no text_embed, and so no condition.", folder)

    def __len__(self) -> int:
        return len(self.names)

    def read(self, indices: list[int]) -> Rows:
        latents, texts = zip(*map(self._example, indices), strict=True)
        cond = of_texts(texts) if self.text_width else no_labels(len(indices))
        return Rows(torch.stack(latents).float(), cond)

    def fingerprint(self) -> str:
        return files.digest([self.folder / name for name in self.names])

    def captions(self, indices: list[int]) -> list[str]:
        return [self.names[index] for index in indices]

    def _example(self, index: int) -> tuple[Tensor, Tensor]:
        path, (latent, text) = self.folder / self.names[index], self._load(index)
        if latent.shape != self.shape:
            raise UserError(
                f"latent_clean is {list(latent.shape)} in {path}, but {list(self.shape)} in "
                f"{self.names[0]}. All must have one shape."
            )
        if text is not None and text.shape[1] != self.text_width:
            raise UserError(
                f"text_embed is {text.shape[1]} wide in {path}, but {self.text_width} before it."
            )
        if text is None and self.text_width and index not in self._reported:
            if not self.allow_missing_text:
                raise UserError(
                    f"{path} has no text_embed. Add it, or set dataset.allow_missing_text=true to "
                    "train such files on zeros."
                )
            self._reported.add(index)
            logger.warning("%s has no text_embed, and trains on zeros.", path)
        return latent, torch.zeros(1, self.text_width) if text is None else text

    def _load(self, index: int) -> tuple[Tensor, Tensor | None]:
        path = self.folder / self.names[index]
        content = read_tensors(path)
        latent, text = content.get("latent_clean"), content.get("text_embed")
        if not isinstance(latent, Tensor) or not isinstance(text, Tensor | None):
            held = ", ".join(f"{key} ({type(value).__name__})" for key, value in content.items())
            raise UserError(f"{path} must hold the tensor latent_clean. It has: {held}.")
        latent = latent.squeeze(0) if latent.ndim > 3 else latent  # a batch of one
        latent = latent.squeeze(1) if latent.ndim > 3 else latent  # a video of one frame
        text = text.squeeze(0) if text is not None and text.ndim > 2 else text
        if latent.ndim != 3 or (text is not None and text.ndim != 2):
            raise UserError(f"In {path}, latent_clean must be [C, H, W], and text_embed [L, D].")
        return latent.detach(), None if text is None else text.detach()
