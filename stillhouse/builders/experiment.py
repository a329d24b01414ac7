"""The engine's timetable and trackers for a run."""

from pathlib import Path

from ..base.extras import need
from ..base.schema import plain
from ..config.schema import RunConfig
from ..engine.timetable import Timetable
from ..engine.trackers import JsonLines, TensorBoard, Tracker, Wandb


def get_timetable(cfg: RunConfig, name: str) -> Timetable:
    return Timetable(
        name=name,
        seed=cfg.seed,
        total_updates=cfg.optim.total_updates,
        updates_per_epoch=cfg.optim.updates_per_epoch,
        log_every=cfg.logging.every,
        save_every=cfg.checkpoint.every,
        keep_last=cfg.checkpoint.keep_last,
        keep_rendered=cfg.checkpoint.keep_rendered,
        save_in_background=cfg.checkpoint.background,
        generate_every=cfg.generate.every,
        score_start=cfg.score_start,
        profile_after=cfg.profiler.wait,
        profiled=cfg.profiler.updates if cfg.profiler.enabled else 0,
    )


def get_trackers(cfg: RunConfig, run: Path) -> list[Tracker]:
    trackers: list[Tracker] = [JsonLines(run)]
    if cfg.logging.log_tensorboard:
        trackers.append(TensorBoard(run))
    if cfg.logging.log_wandb:
        need("wandb")
        trackers.append(Wandb(run, config=plain(cfg), **plain(cfg.wandb)))
    return trackers
