"""All that a plug-in imports. docs/adding-a-method.md explains each name, which stays for good."""

from .base.condition import Condition
from .base.errors import UserError
from .base.rng import Rng
from .base.schema import Count
from .builders.denoiser_context import DenoiserContext as BuildContext
from .builders.plugin_data import register_dataset
from .config.data_kinds import DatasourceConfig
from .config.denoiser_schema import DenoiserRun, DistillationRun
from .config.schema import OptimizerConfig
from .config.solvers import register_solver
from .data.batch import Dataset, Rows
from .engine.learner import Loss
from .models.base import Denoiser
from .models.family import ModelConfig, ModelFamily, register_family
from .sampling.samplers import FewStepSampler, FlowSampler

__all__ = [
    "BuildContext",
    "Condition",
    "Count",
    "Dataset",
    "DatasourceConfig",
    "Denoiser",
    "DenoiserRun",
    "DistillationRun",
    "FewStepSampler",
    "FlowSampler",
    "Loss",
    "ModelConfig",
    "ModelFamily",
    "OptimizerConfig",
    "Rng",
    "Rows",
    "UserError",
    "register_dataset",
    "register_family",
    "register_solver",
]
