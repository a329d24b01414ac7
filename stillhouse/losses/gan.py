"""The non-saturating GAN losses, on logits that are high for real samples."""

import torch.nn.functional as F
from torch import Tensor


def generator_loss(fake: Tensor) -> Tensor:
    return F.softplus(-fake.float()).mean()


def discriminator_loss(real: Tensor, fake: Tensor) -> Tensor:
    return F.softplus(fake.float()).mean() + F.softplus(-real.float()).mean()


def approximate_r1(logits: Tensor, perturbed: Tensor) -> Tensor:
    """R1 without a second derivative (Lin et al., 2025, arXiv:2501.08316).

    The logits are of one input, without and with noise of deviation a. For a small a, the result's
    mean is a^2 times the squared norm of the logit's gradient.
    """
    return F.mse_loss(perturbed.float(), logits.float())
