import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from torch import nn

from stillhouse.base.errors import UserError
from stillhouse.builders import (
    get_ema,
    get_loss,
    get_lr_scheduler,
    get_optim_parameter_groups,
    get_optimizer,
)

config = OmegaConf.create


def optimizer_at(*lrs):
    return torch.optim.SGD([{"params": [nn.Parameter(torch.zeros(1))], "lr": lr} for lr in lrs])


def rates(scheduler, count):
    seen = []
    for _ in range(count):
        seen.append(scheduler.optimizer.param_groups[0]["lr"])
        scheduler.optimizer.step()
        scheduler.step()
    return seen


def scheduler(name, total, optimizer=None, **settings):
    cfg = config({"lr_scheduler": name, name: settings})
    return get_lr_scheduler(optimizer or optimizer_at(1.0), cfg, total)


@pytest.mark.parametrize(
    ("name", "total", "settings", "expected"),
    [
        ("step", 9, {"step_size": 2, "gamma": 0.1}, [1, 1, 0.1, 0.1, 0.01]),
        ("exponential", 9, {"lr_decay": 0.5}, [1, 0.5, 0.25, 0.125]),
        ("cosine", 5, {"warmup": 2}, [0, 0.5, 1, 0.75, 0.25, 0, 0]),
        ("cosine", 2, {"lr_min_ratio": 0.2}, [1, 0.6, 0.2, 0.2]),
        ("cosine", 3, {"cycle_length": 2, "lr_min_ratio": 0.0}, [1, 0.9330127, 0.75, 0.5, 0]),
        ("cosine", 2, {"warmup": 2}, [0, 0.5, 1, 0]),
        ("polynomial_decay", 4, {"power": 2}, [1, 9 / 16, 1 / 4, 1 / 16, 0, 0]),
        (
            "polynomial_decay",
            5,
            {"warmup": 2, "zero_lr_warmup_steps": 1, "end_lr": 0.2},
            [0, 0, 0.5, 1, 0.6, 0.2, 0.2],
        ),
        ("linear_warmup", 9, {"warmup": 2, "warmup_init_lr": 0.2}, [0.2, 0.6, 1, 1]),
        ("inverse_sqrt", 9, {"warmup": 4}, [0.25, 0.5, 0.75, 1, math.sqrt(4 / 5)]),
        ("inverse_sqrt", 9, {"warmup": 0}, [1, 2**-0.5, 3**-0.5]),
    ],
)
def test_schedules_match_their_formulas(name, total, settings, expected):
    assert rates(scheduler(name, total, **settings), len(expected)) == pytest.approx(expected)


@given(st.integers(1, 40), st.floats(0, 1), st.floats(0.5, 3))
def test_schedules_match_torchs(total, ratio, power):
    theirs = torch.optim.lr_scheduler
    cosine = theirs.CosineAnnealingLR(optimizer_at(1.0), total, eta_min=ratio)
    ours = scheduler("cosine", total, lr_min_ratio=ratio)
    assert rates(ours, total + 1) == pytest.approx(rates(cosine, total + 1))
    polynomial = theirs.PolynomialLR(optimizer_at(1.0), total, power)
    ours = scheduler("polynomial_decay", total, power=power)
    assert rates(ours, total + 3) == pytest.approx(rates(polynomial, total + 3))


def test_a_schedule_scales_each_group_and_restores():
    first, second = (scheduler("exponential", 9, optimizer_at(1, 4), lr_decay=0.5) for _ in "ab")
    rates(first, 2)
    second.load_state_dict(first.state_dict())
    assert isinstance(first, torch.optim.lr_scheduler.LRScheduler)
    assert [g["lr"] for g in second.optimizer.param_groups] == first.get_last_lr() == [0.25, 1]
    assert get_lr_scheduler(optimizer_at(1), config({"lr_scheduler": None}), 9) is None


def averaged(values, **settings):
    """The EMA of a weight that starts at 100 and then takes each of `values`."""
    module = nn.Linear(1, 1, bias=False).double()
    nn.init.constant_(module.weight, 100)
    ema = get_ema({"m": module}, config({"use": True, **settings}))
    for value in values:
        nn.init.constant_(module.weight, value)
        ema.step()
    with ema.applied():
        result = module.weight.item()
    assert module.weight.item() == values[-1]
    return result


@given(
    st.lists(st.floats(-9, 9), min_size=1, max_size=20),
    st.floats(0.1, 0.99),
    st.integers(0, 5),
    st.integers(1, 3),
    st.booleans(),
)
def test_the_ema_matches_its_closed_form(values, decay, start, period, unbias):
    taken = values[start + period - 1 :: period]
    total = sum(decay**age * value for age, value in enumerate(reversed(taken)))
    if not taken:
        expected = values[-1]
    elif unbias:
        expected = total / sum(decay**age for age in range(len(taken)))
    else:
        expected = (1 - decay) * total + decay ** len(taken) * [100, *values][start]
    result = averaged(values, decay=decay, start=start, updates=period, unbias=unbias)
    assert result == pytest.approx(expected, abs=1e-9)


def test_the_ema_covers_buffers_and_tied_weights_in_float32():
    tied = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).bfloat16()
    tied[1].weight = tied[0].weight
    modules = nn.ModuleDict({"tied": tied, "norm": nn.BatchNorm1d(2)})
    ema = get_ema(modules, config({"use": True, "decay": 0.5, "device": "cpu"}))
    for value in (3.0, 6.0):
        nn.init.constant_(tied[0].weight, value)
        modules["norm"].running_mean.fill_(value)
        modules["norm"].num_batches_tracked += 1
        ema.step()
    assert ema.state["tied"]["0.weight"].dtype == torch.float32
    other = get_ema(modules, config({"use": True}))
    other.load_state_dict(copy.deepcopy(ema.state_dict()))
    with other.applied():
        assert tied[1].weight[0, 0] == modules["norm"].running_mean[0] == 5
        assert modules["norm"].num_batches_tracked == 2
    assert tied[1].weight[0, 0] == 6
    assert get_ema(modules, config({"use": False})) is None


class Special(nn.Linear):
    def make_optim_group(self):
        return {"params": self.parameters(), "lr": 0.5}


def test_parameter_groups():
    model = nn.Sequential(
        nn.Linear(2, 2), nn.Linear(2, 2), nn.LayerNorm((2, 2)), Special(2, 2), nn.Linear(2, 2)
    )
    model[1].weight = model[0].weight
    model[4].requires_grad_(False)
    cfg = config({"lr": 0.1, "adam": {"weight_decay": 0.3}})
    optimizer = get_optimizer(get_optim_parameter_groups(model), cfg)
    names = {p: name for name, p in model.named_parameters()}
    assert [
        ([names[p] for p in g["params"]], g["lr"], g["weight_decay"])
        for g in optimizer.param_groups
    ] == [
        (["0.weight"], 0.1, 0.3),
        (["3.weight"], 0.5, 0.3),
        (["0.bias", "1.bias", "2.weight", "2.bias"], 0.1, 0),
        (["3.bias"], 0.5, 0),
    ]


def test_overlapping_groups_are_refused():
    model = nn.Sequential(Special(2, 2), Special(2, 2))
    model[1].weight = model[0].weight
    with pytest.raises(UserError, match="'0' and '1' share"):
        get_optim_parameter_groups(model)


@pytest.mark.parametrize(
    ("name", "kind"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)]
)
def test_fused_optimizers_match_plain_ones(name, kind):
    ours, theirs = (nn.Parameter(torch.arange(4.0)) for _ in "ab")
    adam = {"betas": (0.0, 0.9), "weight_decay": 0.1, "eps": 1e-6}
    fused = get_optimizer([ours], config({"optimizer": name, "lr": 0.1, "adam": adam}))
    for parameter, optimizer in [(ours, fused), (theirs, kind([theirs], lr=0.1, **adam))]:
        for _ in range(5):
            parameter.grad = parameter.detach().cos()
            optimizer.step()
    assert fused.defaults["fused"]
    torch.testing.assert_close(ours, theirs)


def test_dadam_finds_a_rate_by_itself():
    x = nn.Parameter(torch.zeros(3))
    optimizer = get_optimizer([x], config({"optimizer": "dadam", "lr": 1}))
    for _ in range(400):
        x.grad = x.detach() - 50
        optimizer.step()
    torch.testing.assert_close(x.detach(), torch.full((3,), 50.0), rtol=0.01, atol=0)


def test_losses_and_unknown_names():
    estimate, target = torch.tensor([1.0, -3.0]), torch.zeros(2)
    assert [get_loss(name, config({}))(estimate, target) for name in ("l1", "l2")] == [2, 5]
    with pytest.raises(UserError, match="Did you mean 'l1'"):
        get_loss("L1", config({}))
    with pytest.raises(UserError, match="Did you mean 'adamw'"):
        get_optimizer([estimate], config({"optimizer": "adamww"}))
