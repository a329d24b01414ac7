"""The corpora of `solver=tts`. Data that is built in is encoded once, into Dora's cache."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ...base import files
from ...base.errors import UserError
from ...base.rng import seed_from
from ...config.speech_schema import TTSRun
from ...data.audio.asterisk import DEBIAN_FOLDER, read_asterisk
from ...data.audio.letters import letters
from ...data.audio.spoken import utterances
from ...data.speech.shards import CONFIG, Corpus, Shard, Tokens, read_config
from ...data.speech.sources import Spoken, spoken
from ...engine.world import World
from ...models.audio.codec import Codec
from ...preparing.speech import fingerprint, write_splits
from .datasets import LETTERS, refuse_unread

logger = logging.getLogger(__name__)

_CACHE_VERSION = 1


def stored_in(cfg: TTSRun, split: str = "train") -> Path:
    if not (text := getattr(cfg.datasource, split)):
        raise UserError("dset=speech needs its files. Set datasource.train=PATH.")
    if not (path := Path(text).expanduser()).exists():
        raise UserError(f"datasource.{split}={text} does not exist.")
    return path


def get_corpora(
    cfg: TTSRun, tokens: Tokens, codec: Codec | None, world: World
) -> dict[str, Corpus]:
    """Open each split's corpus. Dev validates, and evaluates too if there is no test split.

    With no codec, built-in corpora are empty.
    """
    known: Sequence[str | None] = (None, None)
    shards: tuple[list[Shard], list[Shard]] = ([], [])
    test: list[Shard] = []
    if cfg.datasource.kind == "speech":
        refuse_unread(cfg.datasource, ("train", "valid"))
        shards = read_config(stored_in(cfg))
        if cfg.datasource.valid:
            whole, dev = read_config(stored_in(cfg, "valid"))
            shards = (shards[0], dev or whole)
        else:
            test = read_config(stored_in(cfg), "test")[1]
        if not any(shard.size for shard in shards[0]):
            raise UserError(f"datasource.train={cfg.datasource.train} lists no example.")
    else:
        splits = _built_in(cfg)
        known = [fingerprint(own) for own in splits.values()]
        name = f"speech_v{_CACHE_VERSION}_{seed_from(known, tokens.codec):016x}"
        if codec:
            world.on_main(lambda: _encode(splits, files.outputs_dir() / "cache" / name, codec))
            shards = read_config(files.outputs_dir() / "cache" / name)
    train, held_out = (Corpus(own, tokens, name) for own, name in zip(shards, known, strict=True))
    return {
        "train": train,
        "valid": held_out,
        "evaluate": Corpus(test, tokens) if test else held_out,
    }


def _built_in(cfg: TTSRun) -> dict[str, list[Spoken]]:
    source, train = cfg.datasource, cfg.dataset.of("train")
    refuse_unread(source, ("train",) if source.kind == "asterisk" else ())
    folder = Path(source.train or DEBIAN_FOLDER).expanduser()
    if source.kind == "asterisk":
        parts = read_asterisk(folder)
    else:
        made = letters if source.kind == "letters" else partial(utterances, voices=source.voices)
        counts = (train.num_samples or LETTERS["train"], cfg.dataset.of("valid").num_samples)
        parts = made("train", counts[0]), made("valid", counts[1] or LETTERS["valid"])
    least, most = train.min_audio_duration or 0, train.max_audio_duration or float("inf")
    train_part, dev = (
        [
            spoken(each, each.path.removeprefix(f"{folder}/").removesuffix(".wav"))
            for each in part
            if least <= each.duration <= most
        ]
        for part in parts
    )
    if not train_part:
        raise UserError("min_audio_duration and max_audio_duration leave train no recording.")
    return {"train": train_part, "dev": dev}


def _encode(splits: dict[str, list[Spoken]], folder: Path, codec: Codec) -> None:
    if not (folder / CONFIG).exists():
        logger.info("Encoding %d utterances into %s", sum(map(len, splits.values())), folder)
        write_splits(splits, folder, codec)
