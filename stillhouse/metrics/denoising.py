"""A denoiser's loss on real samples, at fixed noise levels, so that checkpoints compare."""

import torch
from torch import Tensor

from ..base.condition import Condition
from ..base.rng import Rng
from ..models.base import Denoiser
from ..sampling.causal import ChunkSampler, NextChunk
from ..sampling.generator import Generator
from ..sampling.path import Noised
from ..sampling.samplers import FewStepSampler

FLOW_LEVELS = (0.875, 0.625, 0.375, 0.125)  # the middles of four equal parts of the path


def denoising_loss(generator: Generator, x: Tensor, cond: Condition, rng: Rng) -> Tensor:
    """The mean squared error of the unguided velocity, for each of the samples `x`, as [B].

    A student is measured at its own steps. A causal one sees each chunk after the real past.
    """
    model, sampler = generator.model, generator.sampler
    levels = sampler.sigmas if isinstance(sampler, FewStepSampler) else FLOW_LEVELS

    def summed_errors(network: Denoiser, data: Tensor) -> Tensor:
        errors = data.new_zeros(len(data))
        for level in levels:
            p = Noised.between(data, rng.normal(*data.shape[1:]), data.new_full((len(x),), level))
            errors += (network(p.x, p.sigma, cond) - p.velocity).square().flatten(1).sum(dim=1)
        return errors

    if isinstance(sampler, ChunkSampler):
        parts = []
        for chunk in NextChunk.each(model, tuple(x.shape[1:])):
            parts.append(summed_errors(chunk, real := x[:, :, chunk.frames]))
            chunk.commit(real, cond, sampler.context_noise, rng)
    else:
        parts = [summed_errors(model, x)]
    return torch.stack(parts).sum(dim=0) / (len(levels) * x[0].numel())
