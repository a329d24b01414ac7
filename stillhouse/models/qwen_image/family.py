"""The family `qwen_image`: diffusers' QwenImagePipeline."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...base.condition import Condition
from ...base.extras import need
from ..diffusers_family import StockSampling
from ..family import register_family
from ..flow_family import FlowFamily
from ..wan.autoencoder import WanAutoencoder

_MAX_TOKENS = 512
_RELEASES: dict[str, dict[str, Any]] = {  # diffusers' defaults
    "Qwen/Qwen-Image": {"network": {}, "scheduler": {}}
}


class QwenAutoencoder(WanAutoencoder):
    """Qwen-Image's VAE, which is Wan's network on videos of one frame."""

    takes_video = False

    def in_passes(self, function: Callable[[Tensor], Tensor], x: Tensor, factor: int) -> Tensor:
        return super().in_passes(function, x[:, :, None], factor)[:, :, 0]


def _toy_pipeline() -> Any:
    diffusers, transformers = need("diffusers"), need("transformers")
    letters = sorted(need("tokenizers").pre_tokenizers.ByteLevel.alphabet())
    tokenizer = transformers.Qwen2Tokenizer(vocab={c: i for i, c in enumerate(letters)}, merges=[])
    tokenizer.add_tokens(["<|im_start|>", "<|im_end|>"], special_tokens=True)
    sizes = {"hidden_size": 32, "intermediate_size": 32}
    text = sizes | {"vocab_size": len(tokenizer), "num_hidden_layers": 1, "initializer_range": 0.3}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1}
    rope = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [2, 3, 3]}
    config = transformers.Qwen2_5_VLConfig(
        text_config={**text, "rope_parameters": rope, "bos_token_id": None, "eos_token_id": None},
        vision_config=sizes | {"depth": 1, "num_heads": 2, "out_hidden_size": 32},
    )
    return diffusers.QwenImagePipeline(
        tokenizer=tokenizer,
        text_encoder=transformers.Qwen2_5_VLForConditionalGeneration(config),
        vae=diffusers.AutoencoderKLQwenImage(base_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1),
        transformer=diffusers.QwenImageTransformer2DModel(
            num_layers=2,
            num_attention_heads=2,
            attention_head_dim=16,
            joint_attention_dim=32,
            axes_dims_rope=(8, 4, 4),
        ),
        scheduler=diffusers.FlowMatchEulerDiscreteScheduler(
            use_dynamic_shifting=True, max_shift=0.9, max_image_seq_len=8192, shift_terminal=0.02
        ),
    )


@register_family("qwen_image")
class QwenImageFamily(FlowFamily):
    network, denoiser_class = "QwenImage", "QwenImageTransformer2DModel"
    pipeline_class = "QwenImagePipeline"
    guidance = 4.0
    Autoencoder = QwenAutoencoder
    empty_prompt = " "
    widens_text = False  # so that stored runs sample as they did
    releases = _RELEASES
    published_encoders = (("text_encoder", 8_292_166_656, 2), ("vae", 126_892_531, 4))

    def toys(self) -> dict[str, Callable[[], Any]]:
        return {"toy-qwen-image": _toy_pipeline}

    def encode_prompt(self, parts: dict[str, Any], prompt: str, device: torch.device) -> Condition:
        pipeline = self.text_pipeline(parts)
        text, _ = pipeline.encode_prompt(prompt, device, max_sequence_length=_MAX_TOKENS)
        return Condition.of_text(text)

    def guidance_arguments(self, model: Any, sampling: StockSampling) -> list[str]:
        call = [f"true_cfg_scale={sampling.guidance}"]
        if sampling.guidance != 1:
            call.append(f"negative_prompt=[{sampling.negative_prompt or self.empty_prompt!r}]")
        return call
