"""The family `sd3`: diffusers' StableDiffusion3Pipeline, with T5 or without."""

from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from ...base import model_folders, reading
from ...base.condition import Condition
from ..family import register_family
from ..flow_family import FlowFamily

_CLIPS = ("text_encoder", "text_encoder_2")


def _release(depth: int, **others: Any) -> dict[str, Any]:
    sizes = {
        "num_layers": depth,
        "num_attention_heads": depth,
        "caption_projection_dim": 64 * depth,
    }
    return {"network": sizes | {"pos_embed_max_size": 192} | others, "scheduler": {"shift": 3.0}}


_RELEASES = {
    "stabilityai/stable-diffusion-3-medium-diffusers": _release(24),
    "stabilityai/stable-diffusion-3.5-medium": _release(
        24, qk_norm="rms_norm", dual_attention_layers=list(range(13)), pos_embed_max_size=384
    ),
    "stabilityai/stable-diffusion-3.5-large": _release(38, qk_norm="rms_norm"),
}


@register_family("sd3")
class SD3Family(FlowFamily):
    network, denoiser_class = "SD3", "SD3Transformer2DModel"
    pipeline_class, only_that_class = "StableDiffusion3Pipeline", True
    steps, guidance = 28, 7.0
    optional_parts = ("text_encoder_3", "tokenizer_3")
    encoder_parts = ("vae", *_CLIPS, "tokenizer", "tokenizer_2", *optional_parts)
    releases = _RELEASES
    published_encoders = (
        ("text_encoder", 123_650_304, 2),
        ("text_encoder_2", 694_659_840, 2),
        ("text_encoder_3", 4_762_310_656, 2),
        ("vae", 83_819_683, 4),
    )

    def empty(self, config: Mapping[str, Any]) -> Any:
        """Build the network without its table of positions, which is large, and is stored."""
        network = config.get("network")
        stored = isinstance(network, dict) and network.get("pos_embed_max_size")
        with torch.device("meta") if stored else nullcontext():
            return super().empty(config)

    def other_settings(self, folder: Path) -> dict[str, Any]:
        if "text_encoder_3" in model_folders.components(folder):
            return {}
        configs = (reading.read_json(folder / clip / "config.json") for clip in _CLIPS)
        return {"text_width": sum(config.get("hidden_size", 512) for config in configs)}

    def encode_prompt(self, parts: dict[str, Any], prompt: str, device: torch.device) -> Condition:
        pipeline = self.text_pipeline(parts)
        # Without T5, the pipeline asks its transformer how wide the zeros in T5's place are.
        width = sum(parts[clip].config.hidden_size for clip in _CLIPS)
        config = SimpleNamespace(joint_attention_dim=width)
        vars(pipeline)["transformer"] = SimpleNamespace(config=config)
        text, _, pooled, _ = pipeline.encode_prompt(
            prompt, None, None, device, do_classifier_free_guidance=False
        )
        return Condition.of_text(text).replace(pooled=pooled)
