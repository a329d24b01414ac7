"""The order of batches from data of several shapes, and the weight of each sample."""

from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stillhouse.base.rng import Rng
from stillhouse.data.batch import FILLER, Dataset, Rows
from stillhouse.data.buckets import Buckets
from stillhouse.engine.bucket_stream import BucketStream
from stillhouse.engine.learner import Learner, Loss
from stillhouse.engine.world import World


class Numbered(Dataset):
    """Each example is filled with its index."""

    def __init__(self, counts):
        self.buckets = Buckets.of([(n + 1,) for n, c in enumerate(counts) for _ in range(c)])

    def __len__(self):
        return len(self.buckets.numbers)

    def read(self, indices):
        return Rows(torch.stack([torch.full(self.shape_of(i), float(i)) for i in indices]))


def counted(batches):
    real = (batch for batch in batches if batch.rows is not FILLER)
    return [pair for b in real for pair in zip(b.rows, b.x[:, 0].int().tolist(), strict=True)]


@given(
    st.lists(st.integers(1, 20), min_size=2, max_size=4),
    *(st.integers(1, 4), st.integers(1, 3), st.integers(0, 3), st.booleans()),
)
def test_a_pass_shows_each_sample_once_on_any_layout(counts, ranks, accumulate, spare, shuffle):
    data, size = Numbered(counts), ranks * accumulate + spare
    alone = BucketStream(data, size, 0, World(), shuffle=shuffle)
    worlds = (World(rank=rank, size=ranks) for rank in range(ranks))
    streams = [BucketStream(data, size, 0, w, accumulate, shuffle=shuffle) for w in worlds]
    for number in (1, 2):
        seen = []
        while alone.state() < number * len(data):
            whole, shares = counted(next(alone)), [next(stream) for stream in streams]
            assert [pair for share in shares for pair in counted(share)] == whole
            assert len({(len(share), b.x.shape[1]) for share in shares for b in share}) == 1
            assert [row for row, _ in whole] == list(range(len(whole))) and len(whole) <= size
            seen += [index for _, index in whole]
        assert sorted(seen) == list(range(len(data)))


def test_passes_differ_and_any_position_resumes():
    stream = BucketStream(data := Numbered([9, 1, 5]), 4, 0, World())
    run = [(stream.state(), counted(next(stream))) for _ in range(12)]
    batches = [batch for _, batch in run]
    assert batches[:6] != batches[6:] and stream.mean_batch_size == 15 / 6
    assert sorted(map(len, batches[:6])) == [1, 2, 3, 3, 3, 3]
    for step, (position, _) in enumerate(run):
        (resumed := BucketStream(data, 4, 0, World())).seek(position)
        assert list(map(counted, islice(resumed, 12 - step))) == batches[step:]


def test_ranks_that_share_samples_get_the_same_ones():
    worlds = [World(rank=rank, size=4, sequence_size=2) for rank in range(4)]
    a, b, c, d = (counted(next(BucketStream(Numbered([4, 4]), 4, 0, w))) for w in worlds)
    assert a == b != c == d and len(a + c) == 4


@pytest.mark.slow
def test_workers_change_nothing():
    world = World(rank=0, size=2)
    a, b = (BucketStream(Numbered([9, 1, 5]), 4, 0, world, 2, workers) for workers in (0, 1))
    assert list(map(counted, islice(a, 9))) == list(map(counted, islice(b, 9)))
    assert a.state() == b.state()
    b.close()


def test_a_filler_counts_for_nothing():
    stream = BucketStream(Numbered([3, 3]), 4, 0, World(rank=0, size=2), 2, shuffle=False)
    next(stream)
    filler, real = next(stream)
    assert filler.rows is FILLER and real.x.tolist() == [[3, 3]]
    model = torch.nn.Linear(2, 1, bias=False)
    model.weight.data.fill_(1)
    learner = Learner(model, torch.optim.SGD(model.parameters(), 1.0), World())

    def loss(batch, rng):
        mean = model(batch.x + 100 * (batch is filler)).mean()
        return Loss.from_mean(mean, 1, twice=2 * mean)

    metrics = learner.update(loss, [filler, real], Rng()).metrics
    assert (metrics["loss"], metrics["twice"], model.weight.tolist()) == (6, 12, [[-2, -2]])
