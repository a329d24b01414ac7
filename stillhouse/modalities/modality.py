"""What the rest of the code asks about a kind of sample."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..base.errors import UserError
from ..data.images import class_labels
from ..data.prompts import Prompt, read_prompts
from ..metrics.features import FeatureScorer
from ..pipelines.calls import Seeds
from ..sampling.samplers import FewStepSampler
from .evaluator import Evaluator, Scorer


class Modality:
    """A kind of sample: how it is evaluated, previewed and written to a file."""

    name: str  # in the plural, for messages
    suffix: str  # of its files
    other_suffixes: tuple[str, ...] = ()  # that a single file may have instead
    pipelines: tuple[type, ...]  # that make it
    per_sample: tuple[str, ...] = ()  # the options that may differ within a batch
    named_by_id = False  # a list's `id` column names its files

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

    @property
    def sample_suffix(self) -> str:
        """The suffix of a file that holds one sample."""
        return self.suffix

    def columns(self, pipe: Any) -> Mapping[str, str]:
        """The columns of a list that set a prompt's own options, with the option that each sets."""
        return {}

    def read_list(self, path: Path, used: Collection[str] | None) -> list[Prompt]:
        return read_prompts(path, used=used)

    def default_prompts(self, pipe: Any) -> Sequence[str]:
        """The prompts that take turns when none is given."""
        return [""]

    def check_prompt(self, pipe: Any, prompt: str, options: Mapping[str, Any]) -> None:
        """Refuse a prompt that cannot be sampled, before any other is."""

    def batch_size(self, pipe: Any, options: Mapping[str, Any]) -> int:
        """How many samples to make at once by default."""
        raise NotImplementedError

    def batch(
        self, pipe: Any, prompts: list[str], seeds: Seeds, options: Mapping[str, Any]
    ) -> Sequence[Tensor]:
        """Make the sample of each prompt and its seed, all at once."""
        return list(pipe.generate(prompts, seeds, **options))

    def save(self, pipe: Any, sample: Tensor, path: Path) -> None:
        """Write one sample to a file, atomically."""
        raise NotImplementedError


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
        for key, each in options.items():
            if isinstance(each, list):  # with a value for each prompt
                options = options | {key: [value for value in each for _ in range(count)]}
        self.render(pipe, [p for p in prompts for _ in range(count)] or count, options, path)
        return [path]

    def render(
        self, pipe: Any, prompts: list[str] | int, options: dict[str, Any], path: Path
    ) -> None:
        """Make the samples, and write them all into one file."""
        raise NotImplementedError

    def columns(self, pipe: Any) -> Mapping[str, str]:
        columns = {"height": "height", "width": "width", "num_frames": "frames"}
        if not isinstance(pipe.card.build_sampler(), FewStepSampler):  # which has its own steps
            columns["num_inference_steps"] = "steps"
        taken = inspect.signature(pipe.generate).parameters
        return {column: option for column, option in columns.items() if option in taken}

    def default_prompts(self, pipe: Any) -> Sequence[str]:
        if pipe.model.takes == "text":
            raise UserError("Give a --prompt or a --prompts-file.")
        return pipe.card.classes or [""]

    def check_prompt(self, pipe: Any, prompt: str, options: Mapping[str, Any]) -> None:
        if pipe.model.takes == "classes":
            class_labels([prompt], pipe.card.classes)
        elif pipe.model.takes == "nothing" and prompt:
            raise UserError("This model is unconditional: give a --count, and no prompts.")
        self.batch_size(pipe, options)

    def batch_size(self, pipe: Any, options: Mapping[str, Any]) -> int:
        return int(pipe.batch_size(**options))

    def batch(
        self, pipe: Any, prompts: list[str], seeds: Seeds, options: Mapping[str, Any]
    ) -> Sequence[Tensor]:
        wanted = len(prompts) if pipe.model.takes == "nothing" else prompts
        return list(pipe.generate(wanted, seeds, **options).cpu())
