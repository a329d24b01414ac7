"""The options of `stillhouse score`, and its scores with all that a reader must know about them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

logger = logging.getLogger(__name__)

_PER_DIMENSION = 5  # samples that a covariance needs: about 10,000 for Inception's features


@dataclass(frozen=True, kw_only=True)
class Options:
    """The command's flags. None is the default."""

    device: torch.device
    features: str | None = None
    captions: str | None = None
    clip_model: str | None = None
    asr_model: str | None = None
    speaker_model: str | None = None
    fps: float | None = None


@dataclass
class Result:
    features: str = ""  # those of `fd`
    scores: dict[str, float] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # that the scores depend on
    models: dict[str, str] = field(default_factory=dict)  # of the scores that have another
    counts: dict[str, int] = field(default_factory=dict)  # of those that may skip samples
    left_out: dict[str, str] = field(default_factory=dict)  # scores, with the reason
    warnings: list[str] = field(default_factory=list)

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        logger.warning("%s", message)

    def leave_out(self, names: Sequence[str], reason: str, warn: bool = False) -> None:
        self.left_out |= dict.fromkeys(names, reason)
        (self.warn if warn else logger.info)(f"Left out {', '.join(names)}: {reason}.")

    def check_covariance(self, name: str, count: int, dimensions: int, of: str = "samples") -> None:
        """Warn if a Frechet distance has too few vectors, `count` on its smaller side."""
        if count < (enough := _PER_DIMENSION * dimensions):
            self.warn(
                f"Too few {of} for {name}: one side has {count:,}, and {dimensions:,} features "
                f"need about {enough:,}. Fewer raise it, so compare it only at equal counts."
            )

    def check_count(self, names: Sequence[str], count: int, enough: int) -> None:
        if names and count < enough:
            self.warn(
                f"Too few samples for {', '.join(names)}: with {count:,}, and not {enough:,} or "
                "more, expect large differences by chance."
            )
