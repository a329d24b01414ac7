"""Consistency distillation where the answer is known."""

import torch
from exact import Mixture
from torch import nn

from stillhouse.base.condition import Condition
from stillhouse.base.rng import Rng
from stillhouse.data.batch import Batch
from stillhouse.engine.learner import Learner
from stillhouse.engine.world import World
from stillhouse.models.base import Denoiser
from stillhouse.optim.ema import EMA
from stillhouse.optim.schedules import Cosine, Schedule
from stillhouse.sampling.samplers import FewStepSampler, FlowSampler
from stillhouse.solvers.consistency import ConsistencySolver

LEVELS = 8


class AffineAtEachLevel(Denoiser):
    shape = (1,)

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.zeros(LEVELS + 1, 2))

    def forward(self, x, sigma, cond, features=None):
        slope, offset = self.table[(sigma * LEVELS).round().long()].split(1, dim=1)
        return slope * x + offset


def test_one_step_of_the_student_is_the_teachers_whole_trajectory():
    teacher, student, updates = Mixture([[1.5]], 0.5), AffineAtEachLevel(), 1500
    optimizer = torch.optim.Adam(student.parameters(), 0.05)
    schedule, ema = Schedule(optimizer, Cosine(0, 0, 1), updates), EMA({"m": student}, 0.9)
    learner = Learner(student, optimizer, World(), schedule, ema)
    solver = ConsistencySolver(learner, teacher, torch.linspace(1, 0, LEVELS + 1), 1.0, None)
    data = iter(lambda: [Batch(1.5 + 0.5 * torch.randn(128, 1), Condition(128), range(128))], None)
    for step in range(updates):
        solver.step(data, Rng(step))
    cond, rows = Condition(200), range(200)
    expected = FlowSampler("euler", LEVELS, 1, 1)(teacher, (1,), cond, Rng(rows=rows))
    found = FewStepSampler("stochastic", (1.0,))(student, (1,), cond, Rng(rows=rows))
    torch.testing.assert_close(found, expected, atol=0.01, rtol=0)
    assert abs(expected.mean() - 1.5) < 0.1 and 0.35 < expected.std() < 0.55
