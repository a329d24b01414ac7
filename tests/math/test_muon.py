import pytest
import torch

from stillhouse.builders import get_optimizer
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
