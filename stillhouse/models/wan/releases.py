"""What sets the released Wan models apart, beside the sizes in `config/model`."""

from dataclasses import dataclass, field
from typing import Any

TI2V_SIZE, TI2V_FPS = (31, 44, 80), 24.0  # 121 frames of 704x1280


@dataclass(frozen=True)
class Published:
    """A kind of release. The defaults describe Wan 2.1 for text-to-video."""

    shape: tuple[int, ...] = (16, 21, 60, 104)  # of its latents
    network: dict[str, Any] = field(default_factory=dict)  # in its transformer's config
    config: dict[str, Any] = field(default_factory=dict)  # in its `model_config`
    vae_factor: int = 8
    vae_parameters: int = 126_892_531


_KINDS = {  # by how their names on the hub begin
    "Wan-AI/Wan2.1-T2V-": Published(),
    "Wan-AI/Wan2.1-I2V-": Published(
        network={"in_channels": 36, "image_dim": 1280, "added_kv_proj_dim": 5120}
    ),
    "Wan-AI/Wan2.2-T2V-A14B": Published(config={"boundary": 0.875}),
    "Wan-AI/Wan2.2-I2V-A14B": Published(network={"in_channels": 36}, config={"boundary": 0.9}),
    "Wan-AI/Wan2.2-TI2V-5B": Published(
        (48, *TI2V_SIZE),
        config={"expand_timesteps": True},
        vae_factor=16,
        vae_parameters=704_688_668,
    ),
}


def published_as(name: str) -> Published | None:
    return next((kind for start, kind in _KINDS.items() if name.startswith(start)), None)
