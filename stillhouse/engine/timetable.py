"""How long a run trains, and how often it logs, saves and generates samples."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Timetable:
    name: str
    seed: int
    total_updates: int
    updates_per_epoch: int
    log_every: int
    save_every: int | None
    keep_last: int | None
    keep_rendered: bool
    save_in_background: bool
    generate_every: int | None  # epochs
    score_start: bool
    profile_after: int  # updates of each start or resume
    profiled: int  # updates
