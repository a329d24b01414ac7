"""`stillhouse prepare`: turns a user's files into training data."""

import logging
from pathlib import Path
from typing import NamedTuple

from ..base.devices import pick_device
from ..base.errors import UserError
from ..base.progress import showing_progress
from ..cards.references import resolve
from ..cards.saved import SavedModel
from ..data.buckets import bucket_lengths, bucket_sides, in_words
from ..data.skips import some_of
from ..data.sources.media import PICTURES, VIDEOS, Choices
from ..engine.display import logging_to
from ..models.audio_family import CODECS
from ..models.encoders import Encoders
from ..pipelines.sizes import sized
from ..pipelines.videos import DEFAULT_FPS
from ..preparing.audio import prepare_audio
from ..preparing.images import prepare_images
from ..preparing.prompts import media_or_prompts
from ..preparing.shards import Prepared
from ..preparing.speech import prepare_speech
from ..preparing.videos import prepare_videos
from .parts import parse_part

logger = logging.getLogger(__name__)

_CPU_SIZE, _CPU_FRAMES, _CPU_FPS = 32, 9, 8.0


def write_images(
    source: Path,
    out: Path,
    size: tuple[int | None, int | None],
    pad: bool,
    choices: Choices,
    encode: str | None,
    device: str,
    buckets: bool = False,
) -> None:
    source, out, (height, width) = source.expanduser(), out.expanduser(), size
    with logging_to(None):
        _, prompts_only = found = media_or_prompts(source, PICTURES, out, choices)
        if prompts_only and any((*size, pad, buckets, choices.labels)):
            raise _no_size(source, PICTURES.noun)
        encoders, multiple = None, 1
        if encode:
            saved, encoders = _encoding(encode, device, video=False)
            model = saved.empty()
            usual = (side * encoders.factor for side in model.shape[1:])
            height, width = (given or own for given, own in zip(size, usual, strict=True))
            if buckets or height != width:
                sized(model.shape, model.size_multiple, encoders, height, width)
            elif height // encoders.factor % (step := model.size_multiple or 1):
                logger.warning(
                    "%s takes sides that are multiples of %d, so it cannot train at --size %d.",
                    *(encode, step * encoders.factor, height),
                )
            multiple = _side_multiple(saved, encoders) if buckets else 1
        sides = height or _CPU_SIZE, width or _CPU_SIZE
        kinds = bucket_sides(sides, multiple) if buckets else ()
        with showing_progress("Preparing", "prompts" if prompts_only else "pictures") as progress:
            done = prepare_images(
                source, out, sides, pad, choices, encoders, progress, kinds, found
            )
    labels = {
        "classes": f"{len(done.index.classes)} classes",
        "captions": "captions",
        "none": "no labels",
    }
    what = (
        f"images {f'in {len(done.buckets)} bucket(s) at the area ' * buckets}of {in_words(sides)}"
        f"{'' if height or width else ' (--size changes that)'}, with {labels[done.index.labels]}"
    )
    print(
        f"{out}: {done.kept} {'prompts' if prompts_only else what}.{_news(done)}\n"
        f"{_bucket_table(done)}Train on them with dset=images, and that folder as datasource.train."
    )


class VideoOptions(NamedTuple):
    height: int | None
    width: int | None
    frames: int | None
    fps: float | None
    negative_prompt: str | None
    part: str | None


def write_videos(
    source: Path,
    out: Path,
    size: int | None,
    pad: bool,
    choices: Choices,
    encode: str | None,
    device: str,
    options: VideoOptions,
    buckets: bool = False,
) -> None:
    source, out, part = source.expanduser(), out.expanduser(), parse_part(options.part)
    height, width, (frames, fps) = options.height or size, options.width or size, options[2:4]
    with logging_to(None):
        _, prompts_only = found = media_or_prompts(source, VIDEOS, out, choices)
        if prompts_only and any((height, width, frames, fps, pad, buckets, choices.labels)):
            raise _no_size(source, VIDEOS.noun)
        encoders, multiple = None, 1
        if encode:
            saved, encoders = _encoding(encode, device, video=True)
            model = saved.empty()
            _, *latent = sized(model.shape, model.size_multiple, encoders, height, width, frames)
            height, width = (side * encoders.factor for side in latent[1:])
            frames = encoders.pixel_frames(latent[0])
            fps = fps or saved.card.fps or DEFAULT_FPS
            multiple = _side_multiple(saved, encoders) if buckets else 1
        shape = (frames or _CPU_FRAMES, height or _CPU_SIZE, width or _CPU_SIZE)
        fps, time_factor = fps or _CPU_FPS, encoders.time_factor if encoders else None
        with showing_progress("Preparing", "prompts" if prompts_only else "clips") as progress:
            done = prepare_videos(
                source,
                out,
                shape,
                fps,
                pad,
                found,
                encoders,
                options.negative_prompt,
                part,
                progress,
                bucket_sides(shape[1:], multiple) if buckets else (),
                bucket_lengths(shape[0], time_factor) if buckets else (),
                model.first_frame if encode else None,
            )
    what = f"clips of {in_words(shape)} at {fps:g} fps"
    if buckets:
        what = (
            f"clips in {len(done.buckets)} bucket(s) of up to {shape[0]} frames at {fps:g} fps, at "
            f"the area of {in_words(shape[1:])}"
        )
    print(
        f"{out}{f', part {options.part}' if options.part else ''}: {done.kept} "
        f"{what if done.index.size else 'prompts'}, {done.skipped} skipped"
        f"{'' if encode else ', not encoded (--encode does that once, and not at every step)'}."
        f"{_news(done)}\n{_bucket_table(done)}"
        f"{'Once all parts are done, train' if part[1] > 1 else 'Train'} on them with dset=videos, "
        "and that folder as datasource.train."
    )


def _no_size(source: Path, noun: str) -> UserError:
    return UserError(
        f"{source} names no {noun} that is there, and as a list of prompts it has no size. Set "
        "dataset.height and the rest in training."
    )


def _side_multiple(saved: SavedModel, encoders: Encoders) -> int:
    """The number of pixels that a model's heights and widths are multiples of."""
    if not (multiple := saved.empty().size_multiple):
        raise UserError(f"--encode {saved.reference} runs at one size alone. Leave --buckets out.")
    return multiple * encoders.factor


def _bucket_table(done: Prepared) -> str:
    """A line for each bucket, fullest first, with its size, its count and some of its files."""
    rows = sorted(done.buckets.items(), key=lambda row: (-len(row[1]), row[0]))
    room = max((len(in_words(size)) for size, _ in rows), default=0)
    lines = (f"  {in_words(s):>{room}} {len(names):>7,}  {some_of(names)}\n" for s, names in rows)
    return "".join(lines).encode(errors="backslashreplace").decode()


def _news(done: Prepared) -> str:
    """The sentences on what is held out, and on how much is new in a folder that was there."""
    apart = [f"{count} for {split}" for split, count in done.counts.items() if split != "train"]
    stored = sum(done.counts.values()) - done.new
    return (f" Held out: {', '.join(apart)}." if apart else "") + (
        f" {done.new} are new, and {stored} were there already." if stored else ""
    )


def write_audio(source: Path, out: Path, choices: Choices) -> None:
    with logging_to(None), showing_progress("Preparing", "files") as progress:
        splits = prepare_audio(source.expanduser(), out.expanduser(), choices, progress)
    for name in ("train", "valid", "evaluate"):
        minutes = sum(recording.duration for recording in splits[name]) / 60
        print(f"{out / name}: {len(splits[name])} files, {minutes:.1f} minutes")
    print(f"Train on them with dset=audio, and {out} as datasource.train.")


def write_speech(
    source: Path, out: Path, choices: Choices, reference: str | None, device: str
) -> None:
    if not reference:
        raise UserError(
            "Speech is stored as a codec's tokens. Name one with --codec: a solver=compression "
            "run, or a released one such as //pretrained/facebook/encodec_24khz."
        )
    with logging_to(None), showing_progress("Preparing", "utterances") as progress:
        named = resolve(reference)
        if (codec := named.codec or named).card.family.task not in CODECS:
            raise UserError(f"{reference} is a {named.card.model_family} model, not a codec.")
        source, out = source.expanduser(), out.expanduser()
        counts = prepare_speech(source, out, codec, pick_device(device), choices, progress)
    test = f" {counts['test']} are held out for test." if "test" in counts else ""
    print(f"{out}: {counts['train']} utterances to train on, and {counts['dev']} for dev.{test}")
    print(f"Train on them with solver=tts dset=speech, and {out} as datasource.train.")


def _encoding(reference: str, device: str, video: bool) -> tuple[SavedModel, Encoders]:
    saved = resolve(reference)
    link, fix = saved.card.encoders, bool(saved.card.fix_prompts)
    encoders = Encoders(link, pick_device(device), fix_prompts=fix) if link else None
    if not (encoders and encoders.has_vae):
        raise UserError(f"--encode {reference} has no VAE. Leave it out, and give --size.")
    if saved.empty().makes_video != video:
        raise UserError(f"--encode {reference} does not make {'videos' if video else 'images'}.")
    return saved, encoders
