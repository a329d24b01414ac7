"""Overrides that another setting leaves without effect, so that none is ignored in silence."""

from collections.abc import Callable, Iterator
from typing import Any

from ..base.schema import flatten, plain
from .compose import Composed, matches
from .overrides import written

Rule = tuple[str, str, Callable[[Any], object]]  # keys, a setting, and whether it lets them count


def _kinds(*kinds: str) -> Callable[[Any], bool]:
    return lambda kind: kind in kinds


def _but(*kinds: str) -> Callable[[Any], bool]:
    return lambda kind: kind not in kinds


_LMS, _SMALL = ("musicgen", "audiogen"), ("compression", "diffusion")


_RULES: list[Rule] = [
    ("optim.ema.*", "optim.ema.use", bool),
    ("lora.*", "lora.rank", bool),
    ("vsa.ramp_every", "vsa.ramp_by", bool),
    ("vsa.*", "vsa.sparsity", bool),
    ("fsdp.*", "fsdp.use", bool),
    ("profiler.*", "profiler.enabled", bool),
    ("wandb.*", "logging.log_wandb", bool),
    ("dmd.gan.*", "dmd.gan.weight", bool),
    ("dmd.last_step_only", "dmd.rollout", _kinds("simulate")),
    ("dataset.latent_size", "datasource.kind", _kinds("dummy", "parquet")),
    ("dataset.timestep_scale", "datasource.kind", _kinds("parquet")),
    ("dataset.allow_missing_text", "datasource.kind", _kinds("latents")),
    (
        "dataset.height dataset.width dataset.latent_frames",
        "datasource.kind",
        _kinds("videos", "dummy"),
    ),
    (
        "model.text_encoder",
        "datasource.kind",
        _kinds("images", "videos", "moving_digits", "audio", "tones", "asterisk", "letters"),
    ),
    ("model.ffn model.text_length", "model.family", _kinds("wan")),
    ("flow.times flow.shift", "dataset.fixed_noise", lambda fixed: not fixed),
    ("flow.times flow.shift", "datasource.kind", lambda kind: kind != "parquet"),
    ("score.model", "score.features", _kinds("dinov2")),
    ("fsdp.*", "solver", _but(*_SMALL)),
    ("dataset*.return_info", "solver", _kinds()),
    ("dataset*.info_* dataset*.external_* dataset*.word_dropout", "solver", _kinds(*_LMS)),
    ("dataset*.merge_text_p dataset*.drop_*_p", "solver", _kinds("musicgen")),
    ("dataset*.aug_p dataset*.mix_*", "solver", _kinds("audiogen")),
    ("*metrics.fad* *metrics.kld* *metrics.text_* *metrics.chroma_*", "solver", _kinds(*_LMS)),
    ("*metrics.stoi *metrics.visqol*", "solver", _kinds(*_SMALL)),
    ("*metrics.wer*", "solver", _but(*_LMS)),
    ("dataset*.segment_* dataset*.min_segment_* dataset*.sample_on_*", "solver", _but("tts")),
    ("dataset*.permutation_* dataset*.shuffle dataset*.max_read_retry", "solver", _but("tts")),
    ("dataset.[veg]*.shuffle_seed", "solver", _but("tts")),
    ("dataset.num_samples", "datasource.kind", _but("speech")),
    ("dataset.valid.batch_size dataset.generate.batch_size", "solver", _but("tts")),
    ("dataset.[veg]*_audio_duration datasource.max_*", "solver", _but("tts")),
    ("dataset*_audio_duration", "datasource.kind", _but("speech")),
    ("model.width model.depth model.heads", "model.backbone", lambda name: not name),
    ("dataset.train.drop_*_p", "dataset.train.merge_text_p", bool),
    ("dataset.train.mix_*", "dataset.train.aug_p", bool),
    ("cache.path", "cache.use", bool),
    ("dataset.train.num_samples", "dataset.train.shuffle", lambda on: not on),
    ("dataset.[veg]*.batch_size", "solver", _but(*_SMALL)),
    ("dataset.[veg]*.num_workers", "solver", _but(*_SMALL, *_LMS, "tts")),
    ("losses.adv losses.feat adversarial.*", "adversarial.adversaries", bool),
    ("balancer.total_norm balancer.ema_decay", "balancer.balance_grads", bool),
    ("processor.n_bands", "processor.power_std", bool),
]


def unused_keys(run: Composed) -> dict[str, str]:
    """Each with the setting that idles it."""
    values, idle = flatten(plain(run.cfg)), {}
    for key in run.overrides:
        if (
            key == "dataset.train.num_samples"
            and run.cfg.solver == "tts"
            and values["datasource.kind"] == "letters"
        ):
            continue  # so many are generated
        for patterns, switch, counts in (*_RULES, *_named_by(key)):
            ruled = key != switch and switch in values and matches(key, patterns.split())
            if ruled and not counts(value := values[switch]):
                idle[key] = f"{switch}={value if isinstance(value, str) else written(value)}"
    key = "classifier_free_guidance.melody_dropout"
    if run.cfg.is_fresh and key in run.overrides and not values["model.melody"]:
        idle[key] = "model.melody=false"
    return idle


def _named_by(key: str) -> Iterator[Rule]:
    """A schedule, a loss, a metric or an adversary has a section of its own name."""
    section, *rest = key.split(".")
    if section == "schedule" and len(rest) == 2:
        yield key, "schedule.lr_scheduler", _kinds(rest[0])
    yield key, f"losses.{section}", lambda weight: weight is not None
    if section == "metrics" and rest:
        yield key, f"evaluate.metrics.{rest[0]}", bool
    if section in ("msd", "mpd", "msstftd"):
        yield key, "adversarial.adversaries", lambda names: section in names
