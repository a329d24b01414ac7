"""What the rest of the code asks about a kind of sample."""

import inspect
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..base.errors import UserError
from ..metrics.features import FeatureScorer
from .evaluator import Evaluator, Scorer


class Modality:
    """A kind of sample: how it is evaluated, previewed and written to a file."""

    name: str  # in the plural, for messages
    suffix: str  # of its files
    pipelines: tuple[type, ...]  # that make it

    def write(
        self, pipe: Any, prompts: list[str], count: int, options: dict[str, Any], path: Path
    ) -> list[Path]:
        """Make `count` samples for each prompt, or in all, and return the files written."""
        raise NotImplementedError

    def paths(self, prompts: list[str], count: int, path: Path) -> list[Path]:
        """The files that `write` may write."""
        return [path]

    def check_options(self, pipe: Any, options: dict[str, Any]) -> None:
        for key in options.keys() - inspect.signature(pipe.generate).parameters.keys():
            flag = key.replace("_", "-")
            raise UserError(f"This model makes {self.name}, so --{flag} does not apply.")


class DenoisedModality(Modality):
    """A kind of sample that denoisers make, so that `flow` and the distillers work on it."""

    axes: int | None = None  # of one sample; None: any that no other modality has
    bounded = True  # its values lie in [-1, 1]
    needs_text = False  # a fresh model takes a text, even if the data has none
    usual_model: str | None = None  # a choice of the `model` group that makes it
    Evaluator: type[Evaluator]

    def pixel_scorer(self) -> Scorer:
        """The scorer of `score.features=pixels`, which compares the samples' own values."""
        return FeatureScorer(nn.Flatten())

    def pictures(self, samples: Tensor) -> list[Tensor]:
        """The batches of pictures [B, C, H, W] that stand for samples before an image encoder."""
        return [samples]

    def write(
        self, pipe: Any, prompts: list[str], count: int, options: dict[str, Any], path: Path
    ) -> list[Path]:
        self.check_options(pipe, options)
        if bool(prompts) == (pipe.model.takes == "nothing"):
            unconditional = "This model is unconditional: leave --prompt out."
            raise UserError(unconditional if prompts else "Give a --prompt.")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.render(pipe, [p for p in prompts for _ in range(count)] or count, options, path)
        return [path]

    def render(
        self, pipe: Any, prompts: list[str] | int, options: dict[str, Any], path: Path
    ) -> None:
        """Make the samples, and write them all into one file."""
        raise NotImplementedError
