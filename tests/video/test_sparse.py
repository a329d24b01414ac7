"""Sparse attention against dense attention under a mask, written from the method's definition."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from stillhouse.models import tile_kernels
from stillhouse.models.sparse import kept_tiles, ramped, sparse_attention


def masked_reference(q, k, v, gate, grid, kept):
    places = itertools.product(*map(range, grid))
    names = torch.tensor([[t // 4, h // 4, w // 4] for t, h, w in places], device=q.device)
    tile = names.unique(dim=0, return_inverse=True)[1]
    members = F.one_hot(tile).to(q.dtype).T
    q, k, v = (t.transpose(1, 2) for t in (q, k, v))
    mean_q, mean_k, mean_v = (members / members.sum(1, keepdim=True) @ t for t in (q, k, v))
    scores = mean_q @ mean_k.mT / math.sqrt(q.shape[-1])
    picked = scores >= scores.sort(descending=True).values[..., kept - 1, None]
    hidden = ~picked[:, :, tile][:, :, :, tile]
    fine = (q @ k.mT / math.sqrt(q.shape[-1])).masked_fill(hidden, -torch.inf).softmax(-1) @ v
    coarse = (scores.softmax(-1) @ mean_v)[:, :, tile]
    return fine.transpose(1, 2) + gate * coarse.transpose(1, 2)


def inputs(grid, width=8, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    shape = (2, math.prod(grid), 3, width)
    return [torch.randn(shape, generator=generator).to(device).requires_grad_() for _ in range(4)]


def assert_matches_the_reference(tensors, grid, sparsity, tolerance):
    kept = kept_tiles(sparsity, math.prod(-(-side // 4) for side in grid))
    ours = sparse_attention(*tensors, grid, sparsity)
    theirs = masked_reference(*(t.double() for t in tensors), grid, kept).float()
    probe = torch.randn_like(ours)
    results = [(out, *torch.autograd.grad(out, tensors, probe)) for out in (ours, theirs)]
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


@given(st.tuples(*[st.integers(1, 9)] * 3), st.sampled_from([0, 0.3, 0.5, 0.8, 0.99]))
def test_it_equals_masked_attention_with_its_gradients(grid, sparsity):
    assert_matches_the_reference(inputs(grid), grid, sparsity, 2e-5)


def test_a_few_tiles_at_a_time_give_the_same(monkeypatch):
    monkeypatch.setattr(tile_kernels, "_GATHERED_BYTES", 50_000)
    assert_matches_the_reference(inputs((8, 7, 12)), (8, 7, 12), 0.6, 2e-5)


@pytest.mark.gpu
@pytest.mark.parametrize(("grid", "width"), [((8, 8, 12), 64), ((5, 6, 9), 128), ((3, 2, 2), 12)])
@pytest.mark.parametrize("sparsity", [0, 0.7])
def test_flex_attention_equals_masked_attention(grid, width, sparsity):
    assert_matches_the_reference(inputs(grid, width, "cuda"), grid, sparsity, 1e-4)


@pytest.mark.gpu
def test_flex_attention_in_bfloat16_equals_the_cpus_kernel():
    q, k, v, probe = torch.randn(4, 2, 3, 6, 64, 128).bfloat16()
    chosen, real = torch.rand(2, 3, 6, 6).topk(2).indices, torch.arange(6 * 64).view(6, 64) < 340
    results = []
    for attend, device in (
        (tile_kernels.gathered_attend, "cpu"),
        (tile_kernels.flex_attend, "cuda"),
    ):
        tensors = [t.to(device).requires_grad_() for t in (q.clone(), k.clone(), v.clone())]
        out = attend(*tensors, chosen.to(device), real.to(device))
        results.append((out, *torch.autograd.grad(out, tensors, probe.to(device))))
    torch.testing.assert_close(*results, atol=0.03, rtol=0.03, check_device=False)


def test_without_sparsity_or_gate_it_is_dense():
    q, k, v, gate = inputs((5, 6, 7))
    dense = F.scaled_dot_product_attention(*(t.transpose(1, 2) for t in (q, k, v))).transpose(1, 2)
    torch.testing.assert_close(sparse_attention(q, k, v, 0 * gate, (5, 6, 7), 0), dense)


def test_skipped_tiles_cost_nothing():
    def flops(sparsity):
        with FlopCounterMode(display=False) as counter:
            sparse_attention(*inputs((8, 8, 20)), (8, 8, 20), sparsity).sum().backward()
        return counter.get_total_flops()

    assert flops(0.8) / flops(0) == pytest.approx(0.2, abs=0.002)


def test_counts_of_tiles_are_exact():
    assert [kept_tiles(s, 10) for s in (0, 0.7, 0.75, 0.9, 0.999)] == [10, 3, 3, 1, 1]
    assert kept_tiles(0.03 * 11, 100) == 67
    assert [ramped(0.8, 0.03, 50, n) for n in (0, 49, 50, 10**6)] == [0, 0, 0.03, 0.8]
