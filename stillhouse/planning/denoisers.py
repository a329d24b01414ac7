"""The solvers of denoisers, from their own builders, with no weights and no data."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch._subclasses.fake_tensor import FakeTensorMode

from ..base.errors import UserError
from ..base.links import Link
from ..builders import binding
from ..builders.context import Pins, TrainingSetup
from ..builders.datasets import dummy_for, dummy_shape, get_datasets
from ..builders.denoiser_context import DenoiserContext
from ..builders.sound_datasets import sound_format, window_shape
from ..cards.saved import SavedModel
from ..config.data_kinds import Datasets
from ..config.denoiser_schema import DenoiserRun, DistillationRun
from ..config.schema import CODEC, SPLITS
from ..config.solvers import SOLVERS
from ..data.batch import Dataset
from ..data.buckets import Buckets
from ..data.dummy import Dummy
from ..data.prepared import PreparedImages, is_prepared
from ..data.prepared_videos import PreparedVideos
from ..engine.solver import Solver
from ..engine.world import World
from ..pipelines.sizes import check_side
from ..sampling.samplers import Sampler
from .encoders import encoders_of
from .meta_models import MetaNetworkBuilder, MetaSetup, meta_models
from .releases import released_card, text_width

_EXAMPLES = 1024
_CAPTION_TOKENS = 16
_PUBLISHED_TIME_FACTOR = 4
_PREPARED = {"images": PreparedImages, "videos": PreparedVideos}


class _MetaContext(DenoiserContext):
    encoders: Link | str | None = None  # those that the real run would load

    def models_of(self, cfg: DenoiserRun, pins: Pins) -> dict[str, SavedModel]:
        named = meta_models(cfg)
        self._codec = named.pop(CODEC, None)
        if named:
            self._shape = _shape_for(cfg, lead := next(iter(named.values())))
            released = lead.card.name if released_card(lead.card.name) else None
            self.encoders = lead.card.encoders or released
            self.cfg = replace(cfg, dataset=replace(cfg.dataset, height=None, width=None))
        return {k: replace(s, card=_unencoded(s.card)) for k, s in named.items()}

    def splits(self, lead: SavedModel | None) -> Datasets:
        """Dummy data. A fresh model takes the real data's shapes; a saved one gives its own."""
        cfg = self.cfg
        if lead:
            tokens = lead.empty().text_length or 0
            return dict.fromkeys(SPLITS, dummy_for(lead, _EXAMPLES, self._shape, tokens))
        data = get_datasets(cfg, self._codec)["train"]
        if not data.has_samples:
            raise UserError("This data has only prompts. Distil a trained model: set teacher.")
        width, length, self.encoders = data.text_width, _CAPTION_TOKENS, data.encoders
        if not width and (data.captioned or len(data.shape) == 4):
            width, self.encoders = text_width(cfg.model.text_encoder), cfg.model.text_encoder
        length = min(length, getattr(cfg.model, "text_length", None) or length)
        largest = max(data.shapes, key=math.prod)
        if cfg.data_kind.sounds:
            form = sound_format(self._codec)
            shape = form.dimension, largest[1] // form.hop
            return dict.fromkeys(SPLITS, Dummy(_EXAMPLES, shape, (), width, length))
        dummy = Dummy(_EXAMPLES, largest, data.classes, width, length)
        if data.buckets:  # the model must take them all, and every example is of the largest
            dummy.buckets = Buckets(data.shapes, np.full(_EXAMPLES, data.shapes.index(largest)))
        return dict.fromkeys(SPLITS, dummy)

    def bind(self, lead: SavedModel | None) -> binding.DataModelBinding:
        """The dummy data is already in the model's own space, so sounds need no codec."""
        splits = self.datasets.values()
        return binding.DataModelBinding(self.datasets["train"], self.cfg, lead, self.device, splits)

    def assemble(
        self, solver: Solver, sampler: Sampler, train: Dataset | None = None
    ) -> TrainingSetup:
        if train:  # trajectories: their states, their end, and perhaps a real clip
            data: Any = self.datasets["train"]
            train = replace(data, shape=(sampler.steps + 2, *data.shape))
        return super().assemble(solver, sampler, train)


def _unencoded(card: Any) -> Any:
    return replace(card, encoders=None, codec=None, negative_prompt=None)


def _shape_for(cfg: DenoiserRun, lead: SavedModel) -> tuple[int, ...]:
    """The shape of a sample: the prepared data's largest, the config's, or the model's own."""
    model, wish = lead.empty(), cfg.dataset
    if model.makes_sound:
        return window_shape(cfg, lead)
    if not model.makes_video:
        if cfg.data_kind.synthetic:
            return dummy_shape(cfg, lead)
        if cfg.datasource.kind != "images":
            return model.shape[0], *(wish.latent_size or model.shape[1:])
    channels, *frames, rows, columns = model.shape
    encoders, released = lead.encoders, released_card(lead.card.name)
    published = lead.card.family.published_factor(lead.card.name) if released else 1
    factor = encoders.factor if encoders else published
    if data := _prepared(cfg):
        time_factor = _PUBLISHED_TIME_FACTOR if released else 1
        time_factor = encoders.time_factor if encoders else time_factor
        per_frame, per_side = (1, 1) if data.latent else (time_factor, factor)
        shapes = [
            (
                channels,
                *(min((n - 1) // per_frame + 1, wish.latent_frames or n) for n in shape[1:-2]),
                *(side // per_side for side in shape[-2:]),
            )
            for shape in data.shapes
        ]
        return max(shapes, key=math.prod)
    height, width = wish.height or rows * factor, wish.width or columns * factor
    for name, side in (("dataset.height", height), ("dataset.width", width)):
        check_side(name, side, factor * (model.size_multiple or 1))
    return channels, *(wish.latent_frames or n for n in frames), height // factor, width // factor


def _prepared(cfg: DenoiserRun) -> Dataset | None:
    """The run's prepared pictures or clips, if they are here: a plan needs no data."""
    folder, kind = Path(cfg.datasource.train or "").expanduser(), cfg.datasource.kind
    if not (kind in _PREPARED and cfg.datasource.train and is_prepared(folder)):
        return None
    data: Dataset = _PREPARED[kind](folder)
    return data if data.has_samples else None


def meta_denoisers(cfg: DenoiserRun, world: World, mode: FakeTensorMode | None) -> MetaSetup:
    unused: dict[str, Any] = {  # by an update
        "negative_prompt": None,
        "score": replace(cfg.score, features=None, held_out=False, long_rollout=None),
        "generate": replace(cfg.generate, prompts=None, prompts_file=None, frames=None),
        "dataset": replace(cfg.dataset, num_workers=0, fixed_noise=False),
    }
    if isinstance(cfg, DistillationRun):
        unused["compare"] = replace(cfg.compare, against="data")
    binding.logger.disabled = True  # it would speak of our stand-ins
    try:
        ctx = _MetaContext(cfg := replace(cfg, **unused), world, "plan")
        ctx.networks = MetaNetworkBuilder(**vars(ctx.networks), mode=mode)
        parts, shape = SOLVERS[cfg.solver].build(cfg, ctx), ctx.space.shape
    finally:
        binding.logger.disabled = False
    sample = "x".join(map(str, shape)) + " values"
    encoders = encoders_of(ctx.encoders, offload=True, half_text=bool(cfg.text_encoder_dtype))
    return MetaSetup(parts.solver, parts.data, ctx.frozen, sample, encoders=encoders)
