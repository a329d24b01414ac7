"""The choice of attention kernels, and noise that is drawn on the device."""

import sys
import types

import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch.nn.attention import SDPBackend

from benchmarks.solvers import built, random_wan, steps_of
from stillhouse.base.errors import UserError
from stillhouse.base.rng import CPU, Rng
from stillhouse.builders.networks import NetworkBuilder
from stillhouse.config.compose import compose
from stillhouse.config.unused_keys import unused_keys
from stillhouse.engine.transforms import wrap_blocks
from stillhouse.launch.parents import parents_of
from stillhouse.models import fastvideo
from stillhouse.models.attention import SparseTiles, attention, choose_kernels

META, GPU = torch.device("meta"), torch.device("cuda", 0)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
MODULE = "fastvideo_kernel.block_sparse_attn"


@pytest.fixture(autouse=True)
def default_kernels_afterwards():
    yield
    choose_kernels("default", "default", CPU)


def tiny(*argv, size=(1, 4, 4)):
    card = random_wan(heads=1, depth=1, ffn=8, size=size)
    return [f"continue_from={card}", "dset=dummy", "dataset.batch_size=2", *argv]


def torchs_choice():
    return torch._C._get_sdp_priority_order(), torch.compiler.config.cache_key_tag


def test_the_preferred_kernel_goes_first_until_the_next_choice():
    before, tags = torchs_choice(), set()
    for name in ("cudnn", "efficient", "flash"):
        choose_kernels(name, "default", META)
        order, tag = torchs_choice()
        assert order[0] == int(getattr(SDPBackend, f"{name.upper()}_ATTENTION"))
        assert order[3] == int(SDPBackend.MATH) and torch.backends.cuda.math_sdp_enabled()
        tags.add(tag)
    choose_kernels("default", "default", META)
    assert torchs_choice() == before and len(tags - {before[1]}) == 3


def test_a_preference_changes_nothing_on_a_cpu():
    losses = (
        next(steps_of(built(tiny(f"kernels.attention={name}"), CPU)[1], CPU))["loss"]
        for name in ("default", "cudnn")
    )
    assert torch.equal(*losses)


@pytest.mark.gpu
@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("name", ["cudnn", "flash", "efficient"])
def test_a_gpu_runs_the_preferred_kernel_where_it_can(name, compile):
    class Block(torch.nn.Module):
        def forward(self, x):
            return attention(x, x, x)

    torch.compiler.reset()
    choose_kernels(name, "default", GPU)
    wrap_blocks([block := Block()], compile=compile, recompute=True)
    x = torch.randn(1, 256, 2, 128, device=GPU, requires_grad=True)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as record:
        block(x.bfloat16()).sum().backward()
    ran = {e.name for e in record.events() if e.name.startswith("aten::_scaled_dot_product")}
    assert ran and all(name in each for each in ran), ran
    assert block(x.double()).isfinite().all()  # which none of the three takes


def block_sparse_attn(q, k, v, block_map, variable_block_sizes):
    """A stand-in for the package's function: a tile's first tokens are its real ones."""
    assert all(t.dtype == torch.bfloat16 and t.is_contiguous() for t in (q, k, v))
    assert (block_map.dtype, variable_block_sizes.dtype) == (torch.bool, torch.int32)
    real = (torch.arange(64) < variable_block_sizes[:, None]).flatten()
    mask = block_map.repeat_interleave(64, 2).repeat_interleave(64, 3) & real
    return F.scaled_dot_product_attention(q.float(), k.float(), v.float(), mask).bfloat16(), None


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("grid", [(4, 8, 8), (5, 6, 7)])
def test_fastvideos_kernel_equals_the_cpus(grid, device, monkeypatch):
    if device == "cuda":
        pytest.importorskip("fastvideo_kernel")
    else:
        monkeypatch.setitem(
            sys.modules, MODULE, types.SimpleNamespace(block_sparse_attn=block_sparse_attn)
        )
    shape = (5, 2, grid[0] * grid[1] * grid[2], 2, 64)
    *given, probe = torch.randn(shape, generator=torch.Generator().manual_seed(0)).bfloat16()
    results = []
    for kernel, where in (("default", "cpu"), ("fastvideo", device)):
        choose_kernels("default", kernel, torch.device(where))
        *qkv, gate = tensors = [t.float().to(where).requires_grad_() for t in given]
        out = attention(*qkv, SparseTiles(grid, 0.5, gate))
        results.append((out, *torch.autograd.grad(out, tensors, probe.float().to(where))))
    torch.testing.assert_close(*results, atol=0.02, rtol=0.02, check_device=False)
    assert not results[0][0].equal(results[1][0].cpu())


def test_fastvideo_is_refused_before_any_network_is_built(monkeypatch):
    monkeypatch.delattr(NetworkBuilder, "network")
    with pytest.raises(UserError, match="needs an NVIDIA GPU"):
        built(argv := tiny("vsa.sparsity=0.5", "kernels.sparse=fastvideo"), CPU)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    monkeypatch.setitem(sys.modules, MODULE, None)
    with pytest.raises(UserError, match="pip install fastvideo-kernel"):
        built(argv, GPU)
    monkeypatch.setattr(fastvideo, "check", lambda _: None)
    with pytest.raises(UserError, match="Set autocast=true"):
        built(argv, CPU)


def test_fastvideo_names_the_head_width_that_it_cannot_take():
    choose_kernels("default", "fastvideo", CPU)
    with pytest.raises(UserError, match="this model's are 8"):
        attention(*[x := torch.ones(1, 1, 1, 8)] * 3, SparseTiles((1, 1, 1), 0.5, x))


@pytest.mark.parametrize("device", DEVICES)
def test_noise_on_the_device_depends_on_the_key_and_the_row_alone(device):
    def draws(rows, *key):
        rng = Rng(*key, device=torch.device(device)).drawing_on_device().fork("a").at(rows)
        return torch.stack([rng.normal(9001), rng.normal(9001), rng.uniform(9001)]).cpu()

    whole = draws(range(4), 0)
    assert whole[:, 1:3].equal(draws(range(1, 3), 0))
    rows = torch.cat([whole, draws(range(4), 1)]).flatten(0, 1)
    assert (rows.corrcoef() - torch.eye(24)).abs().max() < 0.06
    assert stats.kstest(whole[0, 0], "norm").pvalue > 0.001
    assert stats.kstest(whole[2, 0], "uniform").pvalue > 0.001
    host = Rng(0, rows=range(4))
    assert host.drawing_on_device().normal(8).equal(host.normal(8))  # small draws stay as they are


def test_device_noise_changes_a_runs_noise_and_its_micro_batches_do_not():
    def loss(*argv):
        return float(next(steps_of(built(tiny(*argv, size=(2, 16, 16)), CPU)[1], CPU))["loss"])

    whole = loss("device_noise=true")
    assert loss("device_noise=true", "optim.accumulate=2") == pytest.approx(whole, rel=1e-6)
    assert loss() != pytest.approx(whole, rel=1e-4)


def test_device_noise_is_named_where_it_has_no_effect(caplog):
    built(tiny("device_noise=true", size=(2, 16, 16)), CPU)
    assert "device_noise" not in caplog.text
    built(tiny("device_noise=true"), CPU)
    assert "device_noise has no effect: a sample has 256 values" in caplog.text
    for solver in ("compression", "musicgen", "tts", "diffusion"):
        unused = unused_keys(compose([f"solver={solver}", "device_noise=true"]))
        assert ("device_noise" in unused) == (solver != "diffusion")


def test_a_dense_parent_in_float32_does_not_inherit_the_sparse_kernel():
    argv = ["solver=dmd", "dset=moving_digits", "vsa.sparsity=0.5", "autocast=true"]
    run = compose([*argv, "kernels.sparse=fastvideo", "kernels.attention=cudnn"])
    parent = parents_of(run)["teacher"].cfg
    assert (parent.kernels.attention, parent.kernels.sparse) == ("cudnn", "default")
