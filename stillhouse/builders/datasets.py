"""The four splits of each kind of data that denoisers train on."""

import functools
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from ..base.errors import UserError
from ..base.first_frame import EMBEDS, LATENTS
from ..base.links import Link
from ..cards.saved import SavedModel
from ..config.data_kinds import DATA_KINDS, DataKind, Datasets
from ..config.denoiser_schema import DenoiserRun, DistillationRun
from ..config.schema import SPLITS
from ..data.batch import FORM, Dataset, fixed_order
from ..data.digits import read_digits
from ..data.dummy import Dummy
from ..data.idx import DEBIAN_FOLDER, read_fashion_mnist
from ..data.images import LabelledImages
from ..data.latents import LatentFiles
from ..data.moving_digits import MovingDigits, UnnamedDigits
from ..data.parquet import ParquetPairs
from ..data.prepared import Index, PreparedImages, is_prepared, read_index, split_folder
from ..data.prepared_videos import VideoIndex
from ..data.prompts import SUFFIXES as PROMPT_LISTS
from ..data.prompts import PromptList
from ..metrics.motion import MotionScorer
from .sizes import wished_shape
from .videos import read_videos, with_clips_held_out

logger = logging.getLogger(__name__)

Splits = Callable[[DenoiserRun, SavedModel | None], Datasets]

_HELD_OUT = 12  # one training image in this many validates, unless datasource.valid is set
_ENOUGH_TO_HOLD_OUT = 3000
_HELD_OUT_FOR = {"valid": "valid", "evaluate": "test"}  # the split of a source that serves each
_HELD_OUT_DIGITS = (100, 300)  # of 1,797: where those that validate end, and those that evaluate
_DUMMY_TOKENS, _CLIP_TOKENS = 77, 257
_TEXT = ("model.text_encoder",)
_SIZE = ("dataset.height", "dataset.width")
_VIDEO_SIZE = (*_SIZE, "dataset.latent_frames")


def _kind(name: str, **traits: Any) -> Callable[[Splits], Splits]:
    def register(splits: Splits) -> Splits:
        DATA_KINDS.register(name, DataKind(splits, **traits), splits)
        return splits

    return register


def get_datasets(cfg: DenoiserRun, lead: SavedModel | None = None) -> Datasets:
    """Read a run's splits. `lead` is the model that it starts from, which shapes some data."""
    datasets = cfg.data_kind.splits(cfg, lead)
    for name in ("train", "valid", "evaluate"):
        datasets[name] = datasets[name].spread(getattr(cfg.dataset, name).num_samples)
        scored = cfg.score.features and (datasets[name].has_samples or against_teacher(cfg))
        if len(datasets[name]) < 2 and name != "train" and scored:
            raise UserError(
                f"The {name} split needs at least 2 examples, but has {len(datasets[name])}. Check "
                f"datasource.{name} and dataset.{name}.num_samples, or set score.features=null."
            )
    for name, examples in datasets.items():
        if examples.has_samples != datasets["train"].has_samples:
            bare, full = ("train", name) if examples.has_samples else (name, "train")
            raise UserError(
                f"datasource.{bare} has only prompts, and datasource.{full} has samples. Give both "
                "splits one kind of data."
            )
        for what in FORM:
            theirs, ours = getattr(examples, what), getattr(datasets["train"], what)
            bucketed = what == "shape" and (examples.buckets or datasets["train"].buckets)
            if theirs[:1] != ours[:1] if bucketed else theirs != ours:
                raise UserError(
                    f"The {name} split has {what}={theirs}, but the training data {ours}. Check "
                    f"datasource.{name}."
                )
    return datasets


def against_teacher(cfg: DenoiserRun) -> bool:
    """Whether a run is scored against its teacher's samples, in place of the data's."""
    return isinstance(cfg, DistillationRun) and cfg.compare.against == "teacher"


def _built_in(cfg: DenoiserRun, examples: Dataset) -> Datasets:
    refuse_paths(cfg)
    return dict.fromkeys(SPLITS, examples)


def refuse_paths(cfg: DenoiserRun) -> None:
    for name in SPLITS:
        if getattr(cfg.datasource, name) is not None:
            raise UserError(
                f"datasource.{name} is set, but this data ({cfg.datasource.kind}) reads no folder. "
                "Did you mean dset=images, dset=videos, dset=latents, dset=parquet or "
                "dset=fashion_mnist?"
            )


def _prepared_downloads(schema: Any, cfg: DenoiserRun, fresh: bool) -> Iterator[str | Link]:
    """The encoders of prepared data, and the text encoder of a fresh model that reads captions."""
    captioned, folder = True, Path(cfg.datasource.train or "").expanduser()
    if is_prepared(folder):
        index = read_index(folder, schema)
        captioned = getattr(index, "labels", "captions") == "captions" and not index.encoders
        yield from filter(None, [index.encoders])
    if captioned and fresh:
        yield cfg.model.text_encoder


def from_paths(cfg: DenoiserRun, read: Callable[[Path], Dataset]) -> Datasets:
    """Read each split's path.

    A split that names none takes what the prepared folder holds out for it, or else the path of
    the split before it.
    """
    if cfg.datasource.train is None:
        raise UserError(f"dset={cfg.datasource.kind} needs its files. Set datasource.train=PATH.")
    datasets: Datasets = {}
    apart: Datasets = {}
    for name in SPLITS:
        if (text := getattr(cfg.datasource, name)) is not None:
            if not (path := Path(text).expanduser()).exists():
                raise UserError(f"datasource.{name}={text} does not exist.")
            examples = read(path)
            apart.pop(name, None)
            apart |= _held_out(path, read)
        datasets[name] = examples = apart.get(name, examples)
    return datasets


def _held_out(path: Path, read: Callable[[Path], Dataset]) -> Datasets:
    """The splits that a prepared folder keeps apart, if they are large enough to be scored."""
    splits = {}
    for name, split in _HELD_OUT_FOR.items() if is_prepared(path) else ():
        if is_prepared(folder := split_folder(path, split)):
            if len(examples := read(folder)) > 1:
                splits[name] = examples
            else:
                logger.warning("%s has only one example, and goes unused.", folder)
    return splits


@_kind("digits")
def _digits(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    """The digits are too few to hold any out, so the `nearest` score watches for copying."""
    return _built_in(cfg, read_digits())


@_kind("fashion_mnist")
def _fashion_mnist(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    @functools.cache
    def read(folder: str | None, part: str) -> LabelledImages:
        return read_fashion_mnist(Path(folder or DEBIAN_FOLDER).expanduser(), part)

    source = cfg.datasource
    train = read(source.train, "train")
    if source.valid is None:
        kept = max(len(train) - max(len(train) // _HELD_OUT, 2), 1)
        train, valid = train.subset(slice(kept)), train.subset(slice(kept, None))
    else:
        valid = read(source.valid, "t10k")
    return {
        "train": train,
        "valid": valid,
        "evaluate": read(source.evaluate or source.train, "t10k"),
        "generate": read(source.generate or source.evaluate or source.train, "t10k"),
    }


@_kind("images", keys=(*_TEXT, *_SIZE), downloads=functools.partial(_prepared_downloads, Index))
def _images(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    def read(path: Path) -> Dataset:
        is_list = path.is_file() and path.suffix.lower() in PROMPT_LISTS
        return PromptList(path) if is_list else PreparedImages(path)

    datasets = from_paths(cfg, read)
    if not (everything := datasets["train"]).has_samples:
        return datasets
    if datasets["valid"] is everything and len(everything) >= _ENOUGH_TO_HOLD_OUT:
        order, count = fixed_order(len(everything)), len(everything) // _HELD_OUT
        held = everything.subset(order[:count].tolist())
        datasets = {name: held if each is everything else each for name, each in datasets.items()}
        datasets["train"] = everything.subset(torch.sort(order[count:]).values.tolist())
    shown = datasets["generate"]  # in the folder's order, neighbours are alike
    return datasets | {"generate": shown.subset(fixed_order(len(shown)).tolist())}


@_kind("dummy", keys=("dataset.latent_size", *_VIDEO_SIZE), synthetic=True)
def _dummy(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    count, size = cfg.dataset.train.num_samples or 1024, cfg.dataset.latent_size
    if lead is None:
        return _built_in(cfg, Dummy(count, (4, *(size or (16, 16))), tuple("0123456789")))
    return _built_in(cfg, dummy_for(lead, count, dummy_shape(cfg, lead)))


def dummy_shape(cfg: DenoiserRun, lead: SavedModel) -> tuple[int, ...]:
    if (model := lead.empty()).makes_video:
        return wished_shape(cfg, lead)
    if model.makes_sound:
        return model.shape
    size = cfg.dataset.latent_size or lead.card.family.dummy_size(lead.card.model_config)
    return model.shape[0], *(size or model.shape[1:])


def dummy_for(lead: SavedModel, count: int, shape: tuple[int, ...], tokens: int = 0) -> Dummy:
    """Noise with the conditions that a model takes. Its texts are `tokens` long, or else short."""
    model = lead.empty()
    tokens = tokens or min(model.text_length or _DUMMY_TOKENS, _DUMMY_TOKENS)
    picture, way = {}, model.first_frame
    if way and way.as_channels:
        picture = {LATENTS: shape} | (
            {EMBEDS: (_CLIP_TOKENS, way.embed_width)} if way.embed_width else {}
        )
    others = model.other_conditions
    return Dummy(count, shape, lead.card.classes, model.text_width, tokens, others, picture)


@_kind("latents", keys=("dataset.allow_missing_text",))
def _latents(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    width = lead.empty().text_width if lead else 0
    return from_paths(cfg, lambda path: LatentFiles(path, cfg.dataset.allow_missing_text, width))


@_kind("parquet", keys=("dataset.latent_size", "dataset.timestep_scale"), brings_noise=True)
def _parquet(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    size, scale = cfg.dataset.latent_size, cfg.dataset.timestep_scale
    return from_paths(cfg, lambda path: ParquetPairs(path, size, scale))


_digit_clips = functools.partial(
    _kind,
    keys=_TEXT,
    pixel_scorer=MotionScorer,
    in_one_sheet=True,
    downloads=lambda cfg, fresh: [cfg.model.text_encoder] * fresh,
)


@_digit_clips("moving_digits")
def _moving_digits(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    clips = MovingDigits()
    return _built_in(cfg, clips) | {"generate": clips.subset(fixed_order(len(clips)).tolist())}


@_digit_clips("moving_digits_i2v")
def _unnamed_digits(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    """Whole digits are held out, so that no scored picture was trained on at any offset."""
    clips = UnnamedDigits()
    parts = fixed_order(len(clips.digits)).tensor_split(_HELD_OUT_DIGITS)
    valid, test, train = map(clips.of_digits, parts)
    return _built_in(cfg, test) | {"train": train, "valid": valid}


@_kind(
    "videos",
    keys=(*_TEXT, *_VIDEO_SIZE),
    holds_out_clips=True,
    downloads=functools.partial(_prepared_downloads, VideoIndex),
)
def _videos(cfg: DenoiserRun, lead: SavedModel | None) -> Datasets:
    opened: dict[Path, Dataset] = {}  # so that a folder which is named twice is known as one

    def read(path: Path) -> Dataset:
        if path.resolve() not in opened:
            opened[path.resolve()] = read_videos(path, cfg, lead)
        return opened[path.resolve()]

    datasets = from_paths(cfg, read)
    wanted = cfg.score.held_out and cfg.datasource.valid is None
    return with_clips_held_out(datasets) if wanted else datasets
