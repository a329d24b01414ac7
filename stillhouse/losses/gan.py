"""The non-saturating GAN losses, on logits that are high for real samples."""

import torch.nn.functional as F
from torch import Tensor


def generator_loss(fake: Tensor) -> Tensor:
    return F.softplus(-fake.float()).mean()


def discriminator_loss(real: Tensor, fake: Tensor) -> Tensor:
    return F.softplus(fake.float()).mean() + F.softplus(-real.float()).mean()
