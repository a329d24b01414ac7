"""Tiny random instances of transformers' Mimi, DAC and X-codec."""

import torch
import transformers as t

_DAC = {"encoder_hidden_size": 2, "decoder_hidden_size": 32, "hidden_size": 32}
_DAC |= {"downsampling_ratios": [2, 4, 5, 8], "upsampling_ratios": [8, 5, 4, 2]}


def _config(kind):
    if kind == "dac":
        return t.DacConfig(**_DAC, n_codebooks=3, codebook_size=16, sampling_rate=16_000)
    if kind == "xcodec":
        semantic = {"model_type": "hubert", "hidden_size": 16, "num_hidden_layers": 1}
        semantic |= {"num_attention_heads": 2, "intermediate_size": 8, "conv_dim": [4] * 7}
        acoustic = _DAC | {"model_type": "dac", "downsampling_ratios": [8, 5, 4, 2]}
        parts = {"acoustic_model_config": acoustic, "semantic_model_config": semantic}
        return t.XcodecConfig(target_bandwidths=[0.7], codebook_size=16, **parts)
    sizes = dict.fromkeys(["hidden_size", "intermediate_size", "upsample_groups"], 16)
    sizes |= dict.fromkeys(["codebook_dim", "vector_quantization_hidden_dimension"], 8)
    sizes |= dict.fromkeys(["num_attention_heads", "num_key_value_heads", "num_filters"], 2)
    books = {"num_quantizers": 3, "codebook_size": 16}
    return t.MimiConfig(  # at 12.5 frames a second, as the release
        sampling_rate=8000, upsampling_ratios=[8, 5, 4, 2], num_hidden_layers=1, **sizes, **books
    )


def write_codec(kind, folder):
    """Its weights are large enough for the codes to follow the sound."""
    torch.manual_seed(0)
    model = t.AutoModel.from_config(_config(kind)).eval()
    for name, tensor in model.state_dict().items():
        if name.endswith(("embed_sum", ".embed", "codebook.weight")):
            tensor.normal_(0, 0.1)
        elif tensor.ndim > 1 and name.endswith("weight"):
            tensor.normal_(0, 0.8 * tensor[0].numel() ** -0.5)
    model.save_pretrained(folder)
