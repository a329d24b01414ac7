import copy

import pytest
import torch
from torch import nn

from stillhouse.base.rng import Rng
from stillhouse.data.batch import Batch
from stillhouse.engine.learner import Learner, Loss
from stillhouse.engine.world import World


def masked_loss(model):
    """Counts only the samples whose `cond` is set, as a packed batch counts its tokens."""

    def loss(batch, rng):
        return Loss((model(batch.x)[:, 0].square() * batch.cond).sum(), int(batch.cond.sum()))

    return loss


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("max_norm", [0.0, 0.1])
def test_uneven_micro_batches_match_a_plain_loop(fused, max_norm):
    plain, x, mask = nn.Linear(3, 1), torch.randn(8, 3), torch.tensor([1, 0, 0, 1, 1, 1, 0, 1])
    model = copy.deepcopy(plain)
    # A large eps, so that Adam does not hide a gradient of the wrong scale.
    reference = torch.optim.Adam(plain.parameters(), 0.1, eps=1)
    optimizer = torch.optim.Adam(model.parameters(), 0.1, eps=1, fused=fused)
    learner = Learner(model, optimizer, World(), max_norm=max_norm)
    batches = [Batch(x[a:b], mask[a:b], range(a, b)) for a, b in [(0, 3), (3, 8)]]
    for _ in range(4):
        reference.zero_grad()
        loss = plain(x[mask.bool()]).square().mean()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(plain.parameters(), max_norm or torch.inf)
        reference.step()
        metrics = learner.update(masked_loss(model), batches, Rng()).metrics
        torch.testing.assert_close([metrics["loss"], metrics["grad_norm"]], [loss, norm])
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_skipped_update_leaves_weights_and_moments_alone(fused, bad):
    model = nn.Linear(3, 1)
    learner = Learner(
        model, torch.optim.AdamW(model.parameters(), fused=fused), World(), max_norm=1
    )

    def update(value):
        batch = Batch(torch.full((2, 3), value), torch.ones(2), range(2))
        learner.update(masked_loss(model), [batch], Rng())
        return copy.deepcopy(learner.tensors())

    before, _, after = update(1.0), update(bad), update(bad)
    assert (before.pop("skipped"), after.pop("skipped")) == (0, 2)
    torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert update(1.0)["skipped"] == 0


def test_under_autocast_a_pass_without_gradients_does_not_starve_the_next():
    model = nn.Linear(3, 1)
    learner = Learner(model, torch.optim.SGD(model.parameters(), 1), World(), autocast=True)
    before = model.weight.detach().clone()

    def loss(batch, rng):
        with torch.no_grad():
            assert model(batch.x).dtype == torch.bfloat16
        return Loss(model(batch.x).float().sum(), 1)

    learner.update(loss, [Batch(torch.ones(1, 3), torch.ones(1), range(1))], Rng())
    torch.testing.assert_close(before - model.weight, torch.ones(1, 3))
    assert model.weight.grad is None
