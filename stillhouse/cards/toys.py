"""Released architectures, tiny and with seeded random weights, for trying a recipe on a CPU."""

import string
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from ..base import files
from ..base.extras import need
from ..models.encoders import loading


def _qwen_image() -> Any:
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


def _wan() -> Any:
    diffusers, transformers = need("diffusers"), need("transformers")
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, *string.digits, *",.!?"]
    tokenizer = transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    return diffusers.WanPipeline(
        tokenizer=tokenizer,
        text_encoder=transformers.UMT5EncoderModel(
            transformers.UMT5Config(vocab_size=len(tokenizer), **sizes)
        ),
        vae=diffusers.AutoencoderKLWan(base_dim=3, dim_mult=[1, 1, 1, 1], num_res_blocks=1),
        transformer=diffusers.WanTransformer3DModel(
            num_layers=2,
            num_attention_heads=2,
            attention_head_dim=12,
            text_dim=32,
            freq_dim=32,
            ffn_dim=32,
        ),
        scheduler=diffusers.UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0
        ),
    )


TOYS = {"toy-qwen-image": _qwen_image, "toy-wan": _wan}


def toy_folder(name: str) -> Path:
    """It is made on first use, in Dora's folder, with no download."""
    folder = files.outputs_dir() / "toys" / name
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch, loading(folder):
            torch.default_generator.manual_seed(0)
            TOYS[name]().save_pretrained(made := Path(scratch) / name)
            with suppress(OSError):  # another process was quicker
                made.rename(folder)
    return folder
