"""From config to objects. Each builder's config needs to hold only the keys that it changes."""

from ..config.jobs import build_training_config
from .audio.datasets import DatasetType, get_audio_datasets
from .audio.losses import get_adversarial_losses, get_adversary, get_balancer
from .audio.metrics import (
    get_chroma_cosine_similarity,
    get_fad,
    get_kldiv,
    get_text_consistency,
    get_visqol,
)
from .audio.speech_parts import build_dataloaders, build_model_and_tokenizer
from .losses import get_loss
from .optim import get_ema, get_lr_scheduler, get_optim_parameter_groups, get_optimizer
from .solvers import get_solver

__all__ = [
    "DatasetType",
    "build_dataloaders",
    "build_model_and_tokenizer",
    "build_training_config",
    "get_adversarial_losses",
    "get_adversary",
    "get_audio_datasets",
    "get_balancer",
    "get_chroma_cosine_similarity",
    "get_ema",
    "get_fad",
    "get_kldiv",
    "get_loss",
    "get_lr_scheduler",
    "get_optim_parameter_groups",
    "get_optimizer",
    "get_solver",
    "get_text_consistency",
    "get_visqol",
]
