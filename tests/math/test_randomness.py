import itertools
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from stillhouse.base.rng import Rng
from stillhouse.data.images import LabelledImages
from stillhouse.engine.solver import Stage
from stillhouse.engine.stream import Stream
from stillhouse.engine.world import World


@given(st.integers(0, 299), st.integers(1, 300), st.sampled_from([(), (3,), (8, 8), (9000,)]))
def test_a_row_draws_the_same_in_any_batch(start, length, shape):
    rows = range(start, min(start + length, 300))
    whole, part = Rng(1, rows=range(300)), Rng(1, rows=rows)
    assert torch.equal(whole.normal(*shape)[start : rows.stop], part.normal(*shape))
    assert whole.shared_index(1000) == part.shared_index(1000)
    assert torch.equal(whole.uniform()[start : rows.stop], part.uniform())


def test_draws_have_their_distributions_and_are_unrelated():
    rng = Rng(0, rows=range(4000))
    draws = [rng.normal(), rng.normal(), rng.fork("a").normal(), Rng(1, rows=rng.rows).normal()]
    draws.append(draws[0].roll(128))  # the next block of rows
    assert stats.kstest(draws[0], "norm").pvalue > 0.01
    assert stats.kstest(rng.uniform(), "uniform").pvalue > 0.01
    assert (torch.stack(draws).corrcoef() - torch.eye(5)).abs().max() < 0.06
    counts = torch.tensor([rng.shared_index(3) for _ in range(3000)]).bincount()
    assert stats.chisquare(counts).pvalue > 0.01


def numbered(count):
    return LabelledImages(torch.zeros(count, 1, 1, 1, dtype=torch.uint8), torch.arange(count), ())


def take(stream, updates):
    return [
        torch.cat([b.cond["label"] for b in batches])
        for batches in itertools.islice(stream, updates)
    ]


@given(st.integers(2, 30), st.integers(6, 40), st.integers(1, 3), st.integers(1, 2))
def test_every_layout_sees_one_sequence_of_whole_passes(size, batch_size, ranks, accumulate):
    data = numbered(size)
    alone = torch.stack(take(Stream(data, batch_size, 0, World()), 12))
    for one_pass in alone.flatten().split(size)[:-1]:
        assert sorted(one_pass.tolist()) == list(range(size))
    shares = []
    for rank in range(ranks):
        stream = Stream(data, batch_size, 0, World(rank=rank, size=ranks), accumulate)
        stream.seek(5 * batch_size)
        shares.append(torch.stack(take(stream, 7)))
    assert torch.equal(torch.cat(shares, dim=1), alone[5:])


def test_ranks_that_share_samples_count_as_one_data_rank():
    worlds = [World(rank=rank, size=4, sequence_size=2) for rank in range(4)]
    shares = [take(Stream(numbered(9), 6, 0, world), 1)[0].tolist() for world in worlds]
    assert shares[0] == shares[1] and shares[2] == shares[3]
    assert shares[0] + shares[2] == take(Stream(numbered(9), 6, 0, World()), 1)[0].tolist()
    seen = []
    with mock.patch.object(World, "gather", lambda _, value: [value]):
        for world in worlds:
            seen += Stage("valid", Rng(), world).share(lambda *given: given, 4, 4)
    assert seen == [(range(2), True), (range(2), False), (range(2, 4), True), (range(2, 4), False)]


def test_passes_and_seeds_shuffle_anew_and_replicas_agree():
    first, second = take(Stream(numbered(50), 50, 0, World()), 2)
    (other,) = take(Stream(numbered(50), 50, 1, World()), 1)
    (replica,) = take(Stream(numbered(50), 50, 0, World(rank=1, size=2), replicate=True), 1)
    assert not torch.equal(first, second) and not torch.equal(first, other)
    assert torch.equal(first, replica)


@pytest.mark.parametrize(("count", "batch_size"), [(1, 4), (8, 4), (9, 4)])
def test_a_stage_visits_each_row_once(count, batch_size):
    rows = Stage("valid", Rng(), World()).collect(torch.tensor, count, batch_size)
    assert rows.tolist() == list(range(count))
