"""A tiny random Stable Audio pipeline, whose window is a quarter of a second."""

import string
from collections.abc import Callable
from typing import Any

from ...base.extras import need


def _pipeline() -> Any:
    diffusers, transformers = need("diffusers"), need("transformers")
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, *string.digits, *",.!?"]
    vocabulary = [(piece, -1.0) for piece in pieces]
    tokenizer = transformers.T5Tokenizer(vocab=vocabulary, extra_ids=0, model_max_length=32)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    text_config = transformers.T5Config(vocab_size=len(tokenizer), **sizes)
    return diffusers.StableAudioPipeline(
        tokenizer=tokenizer,
        text_encoder=transformers.T5EncoderModel(text_config),
        projection_model=diffusers.StableAudioProjectionModel(32, 16, min_value=0, max_value=2),
        vae=diffusers.AutoencoderOobleck(
            encoder_hidden_size=12,
            downsampling_ratios=[10, 10],
            channel_multiples=[1, 2],
            decoder_channels=4,
            decoder_input_channels=6,
            sampling_rate=8000,
        ),
        transformer=diffusers.StableAudioDiTModel(
            sample_size=20,
            in_channels=6,
            out_channels=6,
            num_layers=2,
            attention_head_dim=8,
            num_attention_heads=4,
            num_key_value_attention_heads=2,
            cross_attention_dim=16,
            cross_attention_input_dim=16,
            global_states_input_dim=32,
            time_proj_dim=16,
        ),
        scheduler=diffusers.CosineDPMSolverMultistepScheduler(),
    )


TOYS: dict[str, Callable[[], Any]] = {"toy-stable-audio": _pipeline}
