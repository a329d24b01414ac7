"""Checks that a run's batch and shards can be shared out over its ranks. It needs no weights."""

import logging
import math
from dataclasses import replace
from typing import Any

from ..base.errors import UserError
from ..config.audio_schema import AudioRun
from ..config.compose import Composed
from ..config.denoiser_schema import DenoiserRun
from ..config.schema import RunConfig

logger = logging.getLogger(__name__)


def sequence_size(cfg: RunConfig, ranks: int, given: bool) -> int:
    """The ranks that share each sample. A recipe's number is lowered to divide the ranks."""
    size = cfg.parallel.sequence
    if size > 1 and not isinstance(cfg, DenoiserRun):
        raise UserError(
            f"parallel.sequence applies to Wan models alone, not to solver={cfg.solver}."
        )
    if ranks % size and given:
        raise UserError(
            f"parallel.sequence={size} must divide the number of processes, which is {ranks}. "
            f"Start a multiple of {size}, or set parallel.sequence={math.gcd(size, ranks)}."
        )
    return math.gcd(size, ranks)


def with_sequence_fitted(run: Composed, ranks: int) -> Composed:
    """Fit `parallel.sequence` to the ranks, and keep the size of a micro-batch as it is without.

    A group of P ranks has P times a rank's samples, so a recipe's `optim.accumulate` grows by P.
    """
    cfg: Any = run.cfg
    accumulate = cfg.optim.accumulate
    size = sequence_size(cfg, ranks, "parallel.sequence" in run.overrides)
    if not ("optim.accumulate" in run.overrides or cfg.dataset.replicate):
        accumulate = max(min(accumulate * size, _batch_size(cfg)[1] * size // ranks), accumulate)
    parallel, optim = (
        replace(cfg.parallel, sequence=size),
        replace(cfg.optim, accumulate=accumulate),
    )
    return replace(run, cfg=replace(cfg, parallel=parallel, optim=optim))


def fitted(run: Composed, ranks: int) -> Composed:
    """Fit a run to its ranks without changing its result, or name the nearest setting that works.

    A recipe's `optim.accumulate` is lowered as far as needed. One that the user gave is not.
    """
    asked, cfg = run.cfg.parallel.sequence, (run := with_sequence_fitted(run, ranks)).cfg
    if cfg.parallel.sequence != asked:
        logger.info(
            "Using parallel.sequence=%d in place of %d, for %d rank(s). It changes no result.",
            *(cfg.parallel.sequence, asked, ranks),
        )
    (key, size), shares = _batch_size(cfg), batch_shares(cfg, ranks)
    accumulate, most = cfg.optim.accumulate, max(size // shares, 1)
    refused = accumulate > most and "optim.accumulate" in run.overrides
    if size < shares:
        raise UserError(
            f"{key}={size} leaves some of the {ranks} ranks without a sample. Set {key}={shares}"
            f"{' optim.accumulate=1' * refused}, which changes the experiment, or use at most "
            f"{size * cfg.parallel.sequence} rank(s)."
        )
    if refused:
        raise UserError(
            f"{key}={size} leaves a micro-batch empty: with optim.accumulate={accumulate} on "
            f"{_takers(cfg, shares)} it must be at least {shares * accumulate}. Set "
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
        *(most, accumulate, ranks, key, size),
    )
    return replace(run, cfg=replace(cfg, optim=replace(cfg.optim, accumulate=most)))


def layout_in_words(cfg: Any, ranks: int) -> str:
    """Describe how the model and the batch are spread over the ranks, for the log."""
    size, group = _batch_size(cfg)[1], cfg.fsdp.shard_size
    held_whole = isinstance(cfg, AudioRun) and not cfg.LARGE
    model = "sharded" if cfg.fsdp.use and group != 1 and not held_whole else "replicated"
    if model == "sharded":
        model += f" in groups of {group}" if group else " within each node where a network fits"
    if (sequence := cfg.parallel.sequence) > 1:
        model += f", each sample on {sequence}"
    return (
        f"{f'{ranks} ranks, {model}' if ranks > 1 else '1 rank'}, batch of {size}, "
        f"{size / batch_shares(cfg, ranks):g} per {'group' if sequence > 1 else 'rank'} in "
        f"{cfg.optim.accumulate} micro-batch(es)"
    )


def batch_shares(cfg: Any, ranks: int) -> int:
    """The number of parts that a batch is split into, for a config that fits its ranks."""
    return 1 if cfg.dataset.replicate else ranks // int(cfg.parallel.sequence)


def _takers(cfg: Any, shares: int) -> str:
    size = cfg.parallel.sequence
    return f"{shares} group(s) of {size} ranks" if size > 1 else f"{shares} rank(s)"


def _batch_size(cfg: Any) -> tuple[str, int]:
    """The key that sets the training batch's size, and its value."""
    if isinstance(cfg, AudioRun) and "batch_size" in cfg.dataset.train:
        return "dataset.train.batch_size", cfg.dataset.train["batch_size"]
    return "dataset.batch_size", cfg.dataset.batch_size
