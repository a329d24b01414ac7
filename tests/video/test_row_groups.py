"""FastVideo's Parquet files under shuffling: what is seen, and how much is read and held."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from stillhouse.data import parquet_rows
from stillhouse.data.batch import View
from stillhouse.data.fastvideo import FastVideoRows
from stillhouse.engine.stream import Stream
from stillhouse.engine.world import World

GROUP, COUNT, BATCH = 16, 16 * 24, 4
WIDTH = 256  # floats in a row


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Prompts whose embeddings are their numbers, in two files."""
    folder = tmp_path_factory.mktemp("rows")
    rows = [
        {
            "caption": "",
            "text_embedding_bytes": np.full(WIDTH, number, np.float32).tobytes(),
            "text_embedding_shape": [1, WIDTH],
            "text_embedding_dtype": "float32",
        }
        for number in range(COUNT)
    ]
    for name, part in (("a", rows[: 5 * GROUP]), ("b", rows[5 * GROUP :])):
        pq.write_table(pa.Table.from_pylist(part), folder / f"{name}.parquet", GROUP)
    return FastVideoRows(folder, None, None)


def seen(streams, updates):
    """The rows' numbers, in the order of the global batches."""
    batches = (batch for _ in range(updates) for stream in streams for batch in next(stream))
    return [int(number) for batch in batches for number in batch.cond["text"][:, 0, 0]]


def on_ranks(data, count, batch_size=BATCH):
    return [Stream(data, batch_size, 0, World(rank=rank, size=count)) for rank in range(count)]


@pytest.mark.parametrize("ranks", [1, 4])
def test_a_pass_reads_each_group_about_once(data, ranks, monkeypatch):
    streams, opened, read = on_ranks(data, ranks), [], pq.ParquetFile.iter_batches
    monkeypatch.setattr(
        pq.ParquetFile, "iter_batches", lambda *a, **k: opened.append(a[2]) or read(*a, **k)
    )
    assert sorted(seen(streams, COUNT // BATCH)) == list(range(COUNT))
    assert len(opened) <= COUNT // GROUP + ranks - 1


def test_passes_are_shuffled_alike_on_every_layout_and_resume(data):
    some = View(data, torch.arange(3, 104))  # which no batch or group divides
    order = seen(on_ranks(some, 1, 5), 42)
    first, second = order[:101], order[101:202]
    assert sorted(first) == sorted(second) == list(range(3, 104)) and first != second
    assert sum(b - a == 1 for a, b in zip(first, first[5:], strict=False)) < 20
    assert seen(on_ranks(some, 3, 5), 42) == order
    resumed = on_ranks(some, 2, 5)
    for stream in resumed:
        stream.seek(85)
    assert seen(resumed, 25) == order[85:]


@pytest.mark.slow
def test_workers_change_nothing_and_do_not_read_twice(data):
    stream = Stream(data, BATCH, 0, World(), num_workers=3)
    try:
        assert seen([stream], 20) == seen(on_ranks(data, 1), 20)
        assert len(stream._loader._workers) == 1
    finally:
        stream.close()


def test_groups_too_large_to_hold_are_read_in_pieces(data, monkeypatch):
    row_bytes = max(data.rows.row_bytes)
    monkeypatch.setattr(parquet_rows, "_PIECE_BYTES", 4 * row_bytes)
    monkeypatch.setattr(parquet_rows, "_HELD_BYTES", 32 * row_bytes)
    (stream,), order = on_ranks(data, 1), []
    for _ in range(COUNT // BATCH):
        order += seen([stream], 1)
        assert sum(len(rows) for _, rows in stream.examples.rows._spans) <= 32
    assert sorted(order) == list(range(COUNT))
    assert seen(on_ranks(data, 4), 10) == order[:40]
