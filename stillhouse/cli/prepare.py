"""`stillhouse prepare`: turns a user's files into training data."""

from pathlib import Path
from typing import NamedTuple

from ..base.devices import pick_device
from ..base.errors import UserError
from ..base.progress import showing_progress
from ..cards.references import resolve
from ..cards.saved import SavedModel
from ..data.sources.media import Choices
from ..engine.display import logging_to
from ..models.audio_family import CODECS
from ..models.encoders import Encoders
from ..pipelines.sizes import sized
from ..pipelines.videos import DEFAULT_FPS
from ..preparing.audio import prepare_audio
from ..preparing.images import prepare_images
from ..preparing.shards import Prepared
from ..preparing.speech import prepare_speech
from ..preparing.videos import find_videos, prepare_videos
from .parts import parse_part

_CPU_SIZE, _CPU_FRAMES, _CPU_FPS = 32, 9, 8.0


def write_images(
    source: Path,
    out: Path,
    size: int | None,
    pad: bool,
    choices: Choices,
    encode: str | None,
    device: str,
) -> None:
    with logging_to(None):
        encoders = None
        if encode:
            saved, encoders = _encoding(encode, device, video=False)
            size = size or saved.empty().shape[-1] * encoders.factor
        with showing_progress("Preparing", "pictures") as progress:
            source, out = source.expanduser(), out.expanduser()
            done = prepare_images(source, out, size or _CPU_SIZE, pad, choices, encoders, progress)
    index = done.index
    kinds = {
        "classes": f"{len(index.classes)} classes",
        "captions": "captions",
        "none": "no labels",
    }
    print(
        f"{out}: {done.kept} images of {index.size}x{index.size}"
        f"{'' if size else ' (--size changes that)'}, with {kinds[index.labels]}.{_news(done)}\n"
        "Train on them with dset=images, and that folder as datasource.train."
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
) -> None:
    source, out, part = source.expanduser(), out.expanduser(), parse_part(options.part)
    height, width, (frames, fps) = options.height or size, options.width or size, options[2:4]
    with logging_to(None):
        _, prompts_only = found = find_videos(source, out, choices)
        if prompts_only and any((height, width, frames, fps, pad, choices.labels)):
            raise UserError(
                f"{source} names no clip that is there, and as a list of prompts it has no size. "
                "Set dataset.height and the rest in training."
            )
        encoders = None
        if encode:
            saved, encoders = _encoding(encode, device, video=True)
            model = saved.empty()
            _, *latent = sized(model.shape, model.size_multiple, encoders, height, width, frames)
            height, width = (side * encoders.factor for side in latent[1:])
            frames = encoders.pixel_frames(latent[0])
            fps = fps or saved.card.fps or DEFAULT_FPS
        shape = (frames or _CPU_FRAMES, height or _CPU_SIZE, width or _CPU_SIZE)
        fps = fps or _CPU_FPS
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
                first_frame=model.first_frame if encode else None,
            )
    what = "clips of {} frames of {}x{}".format(*shape) + f" at {fps:g} fps"
    print(
        f"{out}{f', part {options.part}' if options.part else ''}: {done.kept} "
        f"{what if done.index.size else 'prompts'}, {done.skipped} skipped"
        f"{'' if encode else ', not encoded (--encode does that once, and not at every step)'}."
        f"{_news(done)}\n"
        f"{'Once all parts are done, train' if part[1] > 1 else 'Train'} on them with dset=videos, "
        "and that folder as datasource.train."
    )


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
