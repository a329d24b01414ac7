"""Networks and rollouts whose right answers are known."""

import torch

from stillhouse.models.base import Denoiser
from stillhouse.sampling.rollout import Rollout


class Mixture(Denoiser):
    """The exact velocity of an equal mixture of Gaussians with `means` [K, D] and one deviation."""

    def __init__(self, means, deviation):
        super().__init__()
        self.means, self.deviation = torch.as_tensor(means), deviation
        self.shape = (self.means.shape[1],)

    def forward(self, x, sigma, cond, features=None):
        s = sigma[:, None, None]
        variance = ((1 - s) * self.deviation) ** 2 + s**2
        offset = x[:, None] - (1 - s) * self.means  # [B, K, D]
        posterior = (-(offset**2) / (2 * variance)).sum(dim=2, keepdim=True).softmax(dim=1)
        data = self.means + (1 - s) * self.deviation**2 / variance * offset
        return (posterior * (s / variance * offset - data)).sum(dim=1)


class Made(Rollout):
    """A rollout that gives `fake`, whatever the student."""

    def __init__(self, fake):
        vars(self)["fake"] = fake

    def __call__(self, *_):
        return self.fake
