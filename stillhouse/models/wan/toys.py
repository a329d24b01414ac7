"""Tiny random pipelines of each kind that Wan was released in."""

import string
from collections.abc import Callable
from functools import partial
from typing import Any

from ...base.extras import need

_VAE_OF_TI2V = {
    **{"z_dim": 48, "latents_mean": [0.1] * 48, "latents_std": [1.5] * 48, "decoder_base_dim": 4},
    **{"base_dim": 4, "in_channels": 12, "out_channels": 12, "is_residual": True},
    **{"patch_size": 2, "scale_factor_spatial": 16},
}


def _pipeline(image: bool = False, clip: bool = False, **settings: Any) -> Any:
    diffusers, transformers = need("diffusers"), need("transformers")
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, *string.digits, *",.!?"]
    tokenizer = transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    text_config = transformers.UMT5Config(vocab_size=len(tokenizer), **sizes)
    parts = {"tokenizer": tokenizer, "text_encoder": transformers.UMT5EncoderModel(text_config)}
    vae = {"base_dim": 3, "dim_mult": [1, 1, 1, 1], "num_res_blocks": 1}
    vae |= _VAE_OF_TI2V if settings.get("expand_timesteps") else {}
    parts["vae"] = diffusers.AutoencoderKLWan(**vae)
    channels = parts["vae"].config.z_dim
    for name in ("transformer", "transformer_2")[: 1 + ("boundary_ratio" in settings)]:
        parts[name] = diffusers.WanTransformer3DModel(
            num_layers=2,
            num_attention_heads=2,
            attention_head_dim=12,
            in_channels=2 * channels + 4 if image else channels,
            out_channels=channels,
            text_dim=32,
            freq_dim=32,
            ffn_dim=32,
            **({"image_dim": 16, "added_kv_proj_dim": 24} if clip else {}),
        )
    parts["scheduler"] = diffusers.UniPCMultistepScheduler(
        prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0
    )
    kind = diffusers.WanImageToVideoPipeline if image else diffusers.WanPipeline
    return kind(**parts, **(_clip(transformers) if clip else {}), **settings)


def _clip(transformers: Any) -> dict[str, Any]:
    sizes = {"hidden_size": 16, "intermediate_size": 16, "image_size": 16, "patch_size": 8}
    config = transformers.CLIPVisionConfig(num_hidden_layers=2, num_attention_heads=2, **sizes)
    return {
        "image_encoder": transformers.CLIPVisionModel(config),
        "image_processor": transformers.CLIPImageProcessorPil(size=16, crop_size=16),
    }


TOYS: dict[str, Callable[[], Any]] = {
    "toy-wan": _pipeline,
    "toy-wan21-i2v": partial(_pipeline, image=True, clip=True),
    "toy-wan22-ti2v": partial(_pipeline, expand_timesteps=True),
    "toy-wan22-t2v": partial(_pipeline, boundary_ratio=0.875),
    "toy-wan22-i2v": partial(_pipeline, image=True, boundary_ratio=0.9),
}
