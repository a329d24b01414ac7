import json
import sys

import pytest
import torch
import torch.distributed as dist
from support import assert_identical
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

from stillhouse.builders import get_optimizer
from stillhouse.engine.learner import Learner
from stillhouse.engine.state import load_tensors, save_tensors, saved_shapes
from stillhouse.engine.world import World
from stillhouse.optim.muon import orthogonalised


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
def test_it_keeps_the_singular_vectors_and_evens_the_values(shape):
    matrices = torch.randn(3, *shape)
    u, _, v = torch.linalg.svd(matrices, full_matrices=False)
    values = u.mT @ orthogonalised(matrices) @ v.mT
    torch.testing.assert_close(values, values.diagonal(0, 1, 2).diag_embed(), atol=1e-4, rtol=0)
    assert (values.diagonal(0, 1, 2) - 1).abs().max() < 0.35


def test_it_follows_torchs_muon_on_matrices_and_adamw_on_the_rest():
    start = [torch.randn(6, 10), torch.randn(6, 10), torch.randn(10)]
    ours, theirs = ([t.clone().requires_grad_() for t in start] for _ in range(2))
    settings = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        get_optimizer(ours, {"optimizer": "muon", "lr": 0.01, "adam": {"weight_decay": 0.1}}),
        torch.optim.Muon(theirs[:2], momentum=0.9, adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW(theirs[2:], **settings),
    ]
    for _ in range(10):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours[2], theirs[2])
    for before, a, b in zip(start[:2], ours[:2], theirs[:2], strict=True):  # theirs is in bfloat16
        assert (a - b).norm() < 0.03 * (b - before).norm()


def new_learner():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 1))
    return Learner(model, get_optimizer(model, {"optimizer": "muon", "lr": 0.1}), World())


def stepped(learner, seeds, on_device):
    """Takes a step for each seed of the gradients. None gives NaNs, and the step is skipped."""
    for seed in seeds:
        torch.manual_seed(seed or 0)
        for p in learner.parameters.values():
            p.grad = torch.randn_like(p) * (torch.nan if seed is None else 1)
        if on_device:
            learner.optimizer.step(skip=torch.tensor(seed is None))
        elif seed is not None:
            learner.optimizer.step()
    return learner


@pytest.mark.parametrize("seeds", [(None, 1, 2, 3), (1, None, None, 2, 3), (1, 2, 3, None)])
def test_a_run_with_a_skipped_step_equals_the_run_without_it(seeds):
    found = stepped(new_learner(), seeds, on_device=True)
    device, host = (stepped(new_learner(), (1, 2, 3), on_device) for on_device in (True, False))
    assert_identical(found.module.state_dict(), host.module.state_dict())
    assert_identical(found.tensors(), device.tensors())
    assert found.counters() == device.counters()


@pytest.mark.parametrize("saved_on_device", [False, True])
@pytest.mark.parametrize("resumed_on_device", [False, True])
def test_resuming_after_a_skipped_step_is_exact(saved_on_device, resumed_on_device, tmp_path):
    first, second = stepped(new_learner(), (1, 2, None), saved_on_device), new_learner()
    save_tensors(first.tensors(), tmp_path, World())
    second.restore(json.loads(json.dumps(first.counters())), saved_shapes(tmp_path))
    load_tensors(second.tensors(), tmp_path, World())
    stepped(second, (3, None, 4), resumed_on_device)
    expected = stepped(new_learner(), (1, 2, 3, 4), resumed_on_device)
    assert_identical(second.tensors(), expected.tensors())
    assert second.counters() == expected.counters()


def test_steps_on_the_host_keep_the_first_releases_checkpoint_layout():
    learner = stepped(new_learner(), (1, 2), on_device=False)
    names = ["0.bias/count", "1.weight/count", "1.bias/count"]
    assert learner.counters()["slots"] == dict.fromkeys(names, 2)
    assert not [name for name in learner.tensors() if name.endswith("/step")]


@pytest.fixture
def mesh(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


def test_sharded_parameters_take_the_same_steps(mesh):
    def trained(placed):
        torch.manual_seed(0)
        parameters = [torch.nn.Parameter(placed(torch.randn(shape))) for shape in [(4, 6), (6,)]]
        optimizer = get_optimizer(parameters, {"optimizer": "muon", "lr": 0.1})
        for skip in (None, torch.tensor(True), torch.tensor(False)):
            for p in parameters:
                p.grad = placed(torch.randn(p.shape))
            optimizer.step(skip=skip)
        return parameters

    sharded = trained(lambda tensor: distribute_tensor(tensor, mesh, [Shard(0)]))
    assert_identical([p.full_tensor() for p in sharded], trained(lambda tensor: tensor))
