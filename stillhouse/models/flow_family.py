"""The base of the families whose diffusers pipeline makes images with a flow's transformer."""

from collections.abc import Mapping
from typing import Any

from ..base.extras import need
from .adapted import arguments
from .diffusers_family import DiffusersFamily, StockSampling


def euler_scheduler(released: Mapping[str, Any]) -> Any:
    """diffusers' Euler scheduler, with the shift of a released scheduler of any class."""
    kind = need("diffusers").FlowMatchEulerDiscreteScheduler
    shift = {"shift": released.get("flow_shift", 1.0)} if released.get("use_flow_sigmas") else {}
    return kind(**arguments(kind, released) | shift | {"stochastic_sampling": False})


class FlowFamily(DiffusersFamily):
    widens_text = True

    def dummy_size(self, config: Mapping[str, Any]) -> tuple[int, ...] | None:
        named = config.get("size") or config["network"].get("sample_size")
        return None if named else (32, 32)

    def stock_scheduler(self, config: Mapping[str, Any], sampling: StockSampling) -> Any:
        released = euler_scheduler(config["scheduler"])
        if sampling.on_released_levels:
            return released
        return type(released)(
            released.config.num_train_timesteps, stochastic_sampling=sampling.stochastic
        )

    def steps_argument(self, model: Any, sampling: StockSampling) -> str:
        if sampling.on_released_levels:
            return f"num_inference_steps={sampling.steps}"
        return f"sigmas={[round(level, 8) for level in sampling.levels]}"
