"""The family `qwen_image`: diffusers' QwenImagePipeline."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from ...base.condition import Condition
from ...base.extras import need
from ..adapted import arguments
from ..diffusers_family import DiffusersFamily, StockSampling
from ..family import register_family
from ..wan.autoencoder import WanAutoencoder

_MAX_TOKENS = 512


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
class QwenImageFamily(DiffusersFamily):
    network, denoiser_class = "QwenImage", "QwenImageTransformer2DModel"
    pipeline_class = "QwenImagePipeline"
    guidance = 4.0
    Autoencoder = QwenAutoencoder
    empty_prompt = " "
    published_encoders = (("text_encoder", 8_292_166_656, 2), ("vae", 126_892_531, 4))

    def dummy_size(self, config: Mapping[str, Any]) -> tuple[int, ...]:
        return tuple(config.get("size") or (32, 32))  # a release names no size

    def toys(self) -> dict[str, Callable[[], Any]]:
        return {"toy-qwen-image": _toy_pipeline}

    def published(self, name: str, model: Any) -> tuple[dict[str, Any], dict[str, Any]] | None:
        config: dict[str, Any] = {"network": {}, "scheduler": {}}  # diffusers' defaults
        return (config, self.sampler) if name == "Qwen/Qwen-Image" else None

    def encode_prompt(self, parts: dict[str, Any], prompt: str, device: torch.device) -> Condition:
        pipeline = self.text_pipeline(parts)
        text, _ = pipeline.encode_prompt(prompt, device, max_sequence_length=_MAX_TOKENS)
        return Condition.of_text(text)

    def stock_scheduler(self, config: Mapping[str, Any], sampling: StockSampling) -> Any:
        kind = need("diffusers").FlowMatchEulerDiscreteScheduler
        if sampling.on_released_levels:
            return kind(**arguments(kind, config["scheduler"]))
        return kind(stochastic_sampling=sampling.stochastic)

    def stock_call(self, model: Any, sampling: StockSampling) -> tuple[list[str], list[str]]:
        (height, width), levels = sampling.size, sampling.levels
        steps = f"sigmas={[round(level, 8) for level in levels]}"
        if sampling.on_released_levels:
            steps = f"num_inference_steps={sampling.steps}"
        call = ['["a red apple"]', f"height={height}", f"width={width}", steps]
        call.append(f"true_cfg_scale={sampling.guidance}")
        if sampling.guidance != 1:
            call.append(f"negative_prompt=[{sampling.negative_prompt or self.empty_prompt!r}]")
        return [], call
