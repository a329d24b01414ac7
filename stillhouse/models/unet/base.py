"""The base of the families whose pipeline runs a UNet on DDPM's path."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...base.extras import need
from ..adapted import arguments
from ..diffusers_family import DiffusersFamily, StockSampling

# The attention layers of early releases.
_RENAMED = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}
_PATH_KEYS = (
    *("beta_start", "beta_end", "beta_schedule", "trained_betas", "num_train_timesteps"),
    *("prediction_type", "rescale_betas_zero_snr"),
)


class UNetFamily(DiffusersFamily):
    part = "unet"

    def tensor_name(self, stored: str) -> str:
        *path, layer, kind = ["", *stored.split(".")]
        return ".".join([*path[1:], _RENAMED[layer], kind]) if layer in _RENAMED else stored

    def stock_config(self, config: Mapping[str, Any], shape: Sequence[int]) -> dict[str, Any]:
        _, height, width = shape
        size = height if height == width else [height, width]
        return super().stock_config(config, shape) | {"sample_size": size}

    def stock_scheduler(self, config: Mapping[str, Any], sampling: StockSampling) -> Any:
        diffusers, released = need("diffusers"), config["scheduler"]
        if sampling.on_released_levels:
            unclipped = {"clip_sample": False, "thresholding": False, "set_alpha_to_one": True}
            kind = diffusers.DDIMScheduler
            return kind(**arguments(kind, released) | unclipped)
        path = {"beta_start": 1e-4, "beta_end": 0.02, "beta_schedule": "linear", "steps_offset": 1}
        path |= {key: released[key] for key in _PATH_KEYS if key in released}
        if sampling.stochastic:  # so large a scaling takes its boundary condition out
            return diffusers.LCMScheduler(**path, timestep_scaling=1e6)
        return diffusers.DPMSolverMultistepScheduler(**path, solver_order=1)  # DDIM's step

    def steps_argument(self, model: Any, sampling: StockSampling) -> str:
        if sampling.on_released_levels:
            return f"num_inference_steps={sampling.steps}"
        return f"timesteps={list(dict.fromkeys(map(model.nearest_timestep, sampling.levels)))}"
