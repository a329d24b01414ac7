"""Synthetic corpora, one for each data loader.

Each function writes `count` examples into a folder, and returns a function that opens their stream.
"""

import json
import pickle

import numpy as np
import pyarrow
import pyarrow.parquet
import soundfile
import torch

from stillhouse.base import files
from stillhouse.base.schema import plain
from stillhouse.builders import build_dataloaders, get_audio_datasets
from stillhouse.data import prepared
from stillhouse.data.fastvideo import FastVideoRows
from stillhouse.data.latents import LatentFiles
from stillhouse.data.parquet import ParquetPairs
from stillhouse.data.prepared_videos import PreparedVideos, VideoIndex
from stillhouse.data.speech.shards import Utterance, write_shard
from stillhouse.engine.stream import Stream
from stillhouse.engine.world import World
from stillhouse.models.tts.backbones import load_tokenizer

_ROWS = 100  # in a shard or a row group
_BATCH_SIZE = 8


def _stream(examples, *arguments):
    return lambda: Stream(examples(*arguments), _BATCH_SIZE, 0, World())


def _shards(folder, count, index, tensors):
    files.write_json(folder / prepared.INDEX, plain(index))
    for number in range(count // _ROWS):
        metadata = prepared.ShardMetadata(["a caption"] * _ROWS, [], 0)
        prepared.write_shard(prepared.shard_path(folder, number), tensors, metadata)


def images(folder, count):
    form = {"size": 32, "pad": False, "labels": "captions", "classes": ()}
    index = prepared.Index(**form, encoders=None, shard_rows=_ROWS, shards=count // _ROWS)
    _shards(folder, count, index, {"pixels": torch.zeros(_ROWS, 3, 32, 32, dtype=torch.uint8)})
    return _stream(prepared.PreparedImages, folder)


def videos(folder, count):
    form = {"size": (5, 16, 16), "fps": 8, "pad": False, "negative_prompt": None}
    clips = {f"clip.{row}": torch.zeros(3, 5, 16, 16, dtype=torch.uint8) for row in range(_ROWS)}
    _shards(folder, count, VideoIndex(**form, encoders=None, shards=count // _ROWS), clips)
    return _stream(PreparedVideos, folder)


def latents(folder, count):
    example = {"latent_clean": torch.zeros(4, 8, 8), "text_embed": torch.ones(8, 32)}
    for number in range(count):
        torch.save(example, folder / f"{number}.pth")
    return _stream(LatentFiles, folder, False)


def _table(folder, count, row):
    table = pyarrow.table({name: [cell] * count for name, cell in row.items()})
    pyarrow.parquet.write_table(table, folder / "rows.parquet", row_group_size=_ROWS)


def pairs(folder, count):
    tokens = torch.ones(1, 16, 16)
    row = dict.fromkeys(["hidden_states", "training_target", "encoder_hidden_states"], tokens)
    _table(
        folder, count, {k: pickle.dumps(x) for k, x in (row | {"timestep": torch.ones(1)}).items()}
    )
    return _stream(ParquetPairs, folder, None, None)


def fastvideo(folder, count):
    row = {"caption": "a caption"}
    for name, shape in (("vae_latent", [4, 2, 8, 8]), ("text_embedding", [8, 32])):
        row |= {f"{name}_bytes": np.ones(shape, np.float32).tobytes(), f"{name}_shape": shape}
        row |= {f"{name}_dtype": "float32"}
    _table(folder, count, row)
    return _stream(FastVideoRows, folder, None, None)


def audio(folder, count):
    rows = [{"path": f"{folder}/{n}.wav", "duration": 1, "sample_rate": 8000} for n in range(count)]
    for row in rows:
        soundfile.write(row["path"], np.zeros(8000), 8000)
    files.write_text(folder / "data.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    cfg = {"datasource": {"train": str(folder)}, "execute_only": "train"}
    return lambda: iter(get_audio_datasets(cfg)["train"])


def speech(folder, count):
    codes, lines = np.zeros((8, 100), np.int64), []
    for shard in range(count // _ROWS):
        own = [Utterance({"id": f"{shard}_{n}", "text": "a text"}, codes) for n in range(_ROWS)]
        write_shard(own, folder / f"{shard}.tar")
        lines.append(f"{shard}.tar {shard}.jsonl {_ROWS} 1\n")
    files.write_text(folder / "data.lst", "".join(lines))
    cfg = {"datasource": {"train": str(folder)}, "device": "cpu", "shuffle_buffer": 2 * _ROWS}
    tokenizer = load_tokenizer(None)
    return lambda: build_dataloaders(cfg, tokenizer)[0]


LOADERS = (images, videos, latents, pairs, fastvideo, audio, speech)
