"""The held-out loss and the score of a run on its own clips, and the notice of which it has."""

import logging
import math
from dataclasses import replace

from ..config.denoiser_schema import DenoiserRun
from ..data.batch import Dataset, overlap
from ..metrics.clip_scorer import ClipScorer
from ..modalities.evaluator import Evaluator, Split
from .videos import ENOUGH_CLIPS

logger = logging.getLogger(__name__)

_STAGES = ("valid", "evaluate")
_LARGE_VALUES = 1 << 18  # of a clip, as the model sees it. Wan's 81 frames of 480x832 have 2.1M
_LARGE_CLIPS = 8  # one for each GPU of a node, so that a score takes about as long as a preview


def with_clip_scores(
    evaluator: Evaluator, cfg: DenoiserRun, train: Dataset, ranks: int
) -> Evaluator:
    """Add what the run's clips allow, and limit the clips that a score on motion generates."""
    large = max(map(math.prod, evaluator.space.shapes)) > _LARGE_VALUES
    splits = dict(evaluator.splits)
    batched = {  # no rank is idle, and none holds more than one large clip
        name: Split(splits[name].examples, ranks if large else max(splits[name].batch_size, ranks))
        for name in _STAGES
    }
    if cfg.score_features == "motion":
        most = cfg.score.max_clips or (_LARGE_CLIPS if large else None)
        splits |= {n: replace(s, examples=s.examples.spread(most)) for n, s in batched.items()}
        evaluator = replace(evaluator, splits=splits)
    if cfg.scores_clips and train.has_samples:
        held_out = {n: s for n, s in batched.items() if not overlap(train, s.examples)}
        evaluator = replace(evaluator, held_out=held_out)
        if not evaluator.scorer:  # one that the config names also chooses the checkpoint
            if all(len(splits[name].examples) > 1 for name in _STAGES):
                evaluator.scorer = ClipScorer()
            if "valid" not in held_out:
                evaluator.chooser = None
            elif "teacher" not in cfg.REFERENCES:  # a student's loss may rise as it improves
                evaluator.chooser = "loss"
    if cfg.data_kind.holds_out_clips and cfg.execute_only != "generate":
        _announce(evaluator, cfg, train, len(batched[cfg.execute_only or "valid"].examples))
    return evaluator


def _announce(evaluator: Evaluator, cfg: DenoiserRun, train: Dataset, available: int) -> None:
    """Say before the first update what the run is scored on, and what it lacks."""
    stage, best_by = cfg.execute_only or "valid", evaluator.best_by
    choice = f" The lowest {best_by} marks the best checkpoint."
    choice = choice if best_by else " The last checkpoint is the result."
    choice = "" if cfg.execute_only else choice
    count, held_out = len(evaluator.splits[stage].examples), evaluator.held_out.get(stage)
    score = "There is no score, which needs 2 clips."
    if evaluator.scorer:
        score = f"Each score generates {count} clips"
        score += " (score.max_clips allows more)." if count < available else "."
    if not cfg.scores_clips:
        lacks = "no held-out loss" + " and no score" * (not evaluator.scorer)
        logger.info(
            "This run has %s: score.held_out is false, or it began before that key.%s",
            *(lacks, choice),
        )
    elif not train.has_samples:
        remedy = (
            " A student can be scored on its teacher's clips: compare.against=teacher "
            "score.features=motion."
        ) * hasattr(cfg, "compare")
        score = score if evaluator.scorer else f"There is no score either.{remedy}"
        logger.warning(
            "The data has only prompts, so there is no held-out loss. %s%s", score, choice
        )
    elif held_out:
        logger.info(
            "%d clips train, and %d held-out clips give the loss. %s%s",
            *(len(train), len(held_out.examples), score, choice),
        )
    else:
        reason = f"the {stage} split's clips are trained on"
        if cfg.score.held_out and len(train) < ENOUGH_CLIPS:
            reason = f"{len(train)} clips are too few to hold any out (that takes {ENOUGH_CLIPS})"
        score += " It compares them with training clips." * bool(evaluator.scorer)
        logger.warning("There is no held-out loss: %s. %s%s", reason, score, choice)
