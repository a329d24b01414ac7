"""Checks that a run's batch and shards can be shared out over its ranks. It needs no weights."""

import logging
from dataclasses import replace
from typing import Any

from ..base.errors import UserError
from ..config.audio_schema import AudioRun
from ..config.compose import Composed

logger = logging.getLogger(__name__)


def fitted(run: Composed, ranks: int) -> Composed:
    """Fit a run to its ranks without changing its result, or name the nearest setting that works.

    A recipe's `optim.accumulate` is lowered as far as needed. One that the user gave is not.
    """
    cfg = run.cfg
    (key, size), shares = _batch_size(cfg), _shares(cfg, ranks)
    accumulate, most = cfg.optim.accumulate, max(size // shares, 1)
    refused = accumulate > most and "optim.accumulate" in run.overrides
    if size < shares:
        raise UserError(
            f"{key}={size} leaves some of the {ranks} ranks without a sample. Set {key}={shares}"
            f"{' optim.accumulate=1' * refused}, which changes the experiment, or use at most "
            f"{size} rank(s)."
        )
    if refused:
        raise UserError(
            f"{key}={size} leaves a micro-batch empty: with optim.accumulate={accumulate} on "
            f"{shares} rank(s) it must be at least {shares * accumulate}. Set "
            f"optim.accumulate={most}, which gives the same result."
        )
    if cfg.fsdp.use and ranks > 1 and (group := cfg.fsdp.shard_size) and ranks % group:
        divisors = (n for n in range(ranks, 1, -1) if ranks % n == 0)
        raise UserError(
            f"fsdp.shard_size={group} must divide the {ranks} processes. Set "
            f"fsdp.shard_size={min(divisors, key=lambda n: abs(n - group))}."
        )
    if accumulate <= most:
        return run
    logger.info(
        "Using optim.accumulate=%d in place of %d, as %d ranks share %s=%d. It changes no result.",
        *(most, accumulate, shares, key, size),
    )
    return replace(run, cfg=replace(cfg, optim=replace(cfg.optim, accumulate=most)))


def layout_in_words(cfg: Any, ranks: int) -> str:
    """Describe how the model and the batch are spread over the ranks, for the log."""
    size, group = _batch_size(cfg)[1], cfg.fsdp.shard_size
    held_whole = isinstance(cfg, AudioRun) and not cfg.LARGE
    model = "sharded" if cfg.fsdp.use and group != 1 and not held_whole else "replicated"
    if model == "sharded":
        model += f" in groups of {group}" if group else " within each node where a network fits"
    return (
        f"{f'{ranks} ranks, {model}' if ranks > 1 else '1 rank'}, batch of {size}, "
        f"{size / _shares(cfg, ranks):g} per rank in {cfg.optim.accumulate} micro-batch(es)"
    )


def _shares(cfg: Any, ranks: int) -> int:
    return 1 if cfg.dataset.replicate else ranks


def _batch_size(cfg: Any) -> tuple[str, int]:
    """The key that sets the training batch's size, and its value."""
    if isinstance(cfg, AudioRun) and "batch_size" in cfg.dataset.train:
        return "dataset.train.batch_size", cfg.dataset.train["batch_size"]
    return "dataset.batch_size", cfg.dataset.batch_size
