"""`stillhouse score`: scores a folder of samples against a folder of real ones."""

import json
from pathlib import Path
from typing import Any

import torch

from ..base import files
from ..base.devices import pick_device
from ..base.errors import UserError
from ..data.skips import some_of
from ..engine.display import logging_to
from ..scoring.clips import score_clips
from ..scoring.folders import Folder, open_folders
from ..scoring.pictures import score_pictures
from ..scoring.result import Options, Result
from ..scoring.sounds import score_sounds

FORMAT_VERSION = 1

_NAMED = 10  # unreadable files, in a warning
_HINTS = {  # for words that would be looked for on the hub
    "dinov2": "DINOv2 is the default, facebook/dinov2-small.",
    "inception": "For FID, name weights-inception-2015-12-05-6726825d.pth, from torch-fidelity.",
    "motion": "A clip's fd is always on motion, and --features none leaves out the rest.",
    "pixels": "Only runs are scored on pixels: see `stillhouse evaluate`.",
}
_KINDS = {  # each kind's scoring, and the flags that it takes beside --features and --captions
    "pictures": (score_pictures, ("clip_model",)),
    "clips": (score_clips, ("clip_model", "fps")),
    "sounds": (score_sounds, ("asr_model", "speaker_model")),
}


def print_scores(folder: Path, against: Path, as_json: bool, device: str, **flags: Any) -> None:
    if (word := flags["features"]) in _HINTS and not Path(word).exists():
        raise UserError(f"--features takes a model's hub id, folder or file. {_HINTS[word]}")
    options, result = Options(device=pick_device(device), **flags), Result()
    with logging_to(None), torch.no_grad():
        kind, fake, real = open_folders(folder, against, options.device)
        score, own = _KINDS[kind]
        for name, value in flags.items():
            if value is not None and name not in ("features", "captions", *own):
                raise UserError(f"--{name.replace('_', '-')} does not apply to {kind}.")
        if options.features == "none" and kind != "clips":
            raise UserError(f"--features none leaves nothing to score {kind} on.")
        _warn_of_contents(kind, fake, real, result)
        try:
            score(fake, real, options, result)
        finally:  # they may be why there are too few to score
            _warn_of_unreadable(fake, result)
            _warn_of_unreadable(real, result)
    report = {
        "format_version": FORMAT_VERSION,
        "kind": kind,
        **result.scores,
        "features": result.features,
        "samples": len(fake.readable),
        "real_samples": len(real.readable),
        **result.settings,
        "models": result.models,
        "counts": result.counts,
        "left_out": result.left_out,
        "unreadable": fake.unreadable,
        "real_unreadable": real.unreadable,
        "warnings": result.warnings,
    }
    print(json.dumps(files.finite(report), indent=2) if as_json else _table(report, result))


def _warn_of_contents(kind: str, fake: Folder, real: Folder, result: Result) -> None:
    for side in (fake, real):
        if names := [sample.name for sample in side.others]:
            result.warn(
                f"{len(names):,} files in {side.path} are not {kind}, and are not scored: "
                f"{some_of(names)}."
            )
        if side.decoded:
            result.warn(f"{side.path} holds latents, so its {kind} are the VAE's reconstructions.")
    ours, theirs = ({sample.path.resolve() for sample in side.samples} for side in (fake, real))
    if shared := len(ours & theirs):
        result.warn(f"{shared:,} files are on both sides, which makes the scores look better.")


def _warn_of_unreadable(side: Folder, result: Result) -> None:
    if named := [f"{name} ({reason})" for name, reason in side.unreadable.items()]:
        rest = f", and {len(named) - _NAMED:,} more that --json lists" * (len(named) > _NAMED)
        result.warn(
            f"Skipped {len(named):,} of {len(side.samples):,} files in {side.path}, which cannot "
            f"be read: {', '.join(named[:_NAMED])}{rest}."
        )


def _table(report: dict[str, Any], result: Result) -> str:
    rate = f" at {report['fps']:g} frames a second" if "fps" in report else ""
    lines = [
        f"{report['samples']:,} {report['kind']} against {report['real_samples']:,} real ones, "
        f"on {result.features}{rate}"
    ]
    width = max(map(len, result.scores))
    for name, value in result.scores.items():
        notes = [f"over {result.counts[name]:,}"] if name in result.counts else []
        notes += [f"by {result.models[name]}"] if name in result.models else []
        lines.append(f"{name:<{width}}  {value:<10.5g} {', '.join(notes)}".rstrip())
    return "\n".join(lines)
