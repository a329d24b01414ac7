"""Tiny random instances of transformers' classes, saved as the hub has the real ones."""

import torch
import transformers as t
from safetensors.torch import load_file, save_file


def write_musicgen(folder, text_encoder, melody=False, **decoder):
    """With the position table and the names of weight norm that the released files have."""
    torch.manual_seed(0)
    codec = t.EncodecConfig(
        sampling_rate=8000,
        upsampling_ratios=[8, 5, 4],
        num_filters=2,
        hidden_size=8,
        codebook_size=16,
        target_bandwidths=[0.6],
        use_causal_conv=False,
    )
    sizes = {"vocab_size": 16, "num_codebooks": 3, "hidden_size": 16, "ffn_dim": 24}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2, "initializer_factor": 0.3}
    special = {"pad_token_id": 16, "bos_token_id": 16}
    text = t.T5Config(vocab_size=512, d_model=24, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    parts = {"text_encoder": text, "audio_encoder": codec, "decoder": sizes | special | decoder}
    name = "MusicgenMelody" if melody else "Musicgen"
    config = getattr(t, f"{name}Config")(**parts, **({"chroma_length": 9} if melody else {}))
    model = getattr(t, f"{name}ForConditionalGeneration")(config).eval()
    with torch.no_grad():
        for part in (model.decoder, model.enc_to_dec_proj):
            for parameter in part.parameters():
                parameter.add_(0.3 * torch.randn_like(parameter))
        latents = model.audio_encoder.encoder(0.3 * torch.randn(1, 1, 64 * 160))[0].T
        for layer in model.audio_encoder.quantizer.layers:  # so that the codes vary
            layer.codebook.embed.copy_(latents[:16])
            latents = latents[16:] - layer.codebook.decode(layer.codebook.encode(latents[16:]))
    model.generation_config.update(decoder_start_token_id=16, **special)
    model.save_pretrained(folder)
    t.AutoTokenizer.from_pretrained(text_encoder).save_pretrained(folder)
    tensors = {"decoder.model.decoder.embed_positions.weights": torch.zeros(2048, 16)}
    for key, value in load_file(folder / "model.safetensors").items():
        key = key.replace("parametrizations.weight.original0", "weight_g")
        tensors[key.replace("parametrizations.weight.original1", "weight_v")] = value
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return model


def write_clap(folder, text_encoder):
    torch.manual_seed(0)
    text = {"vocab_size": 512, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    audio = {"depths": [1] * 4, "num_attention_heads": [1] * 4, "patch_embeds_hidden_size": 4}
    config = t.ClapConfig(
        text_config=text | {"intermediate_size": 8},
        audio_config=audio | {"hidden_size": 32},
        projection_dim=6,
    )
    t.ClapModel(config).save_pretrained(folder)
    t.ClapFeatureExtractor(truncation="rand_trunc").save_pretrained(folder)
    t.AutoTokenizer.from_pretrained(text_encoder).save_pretrained(folder)
    return folder


def write_ast(folder):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    inputs = {"max_length": 100, "num_mel_bins": 32}
    config = t.ASTConfig(
        **sizes, **inputs, intermediate_size=8, num_labels=5, initializer_range=0.5
    )
    t.ASTForAudioClassification(config).save_pretrained(folder)
    t.ASTFeatureExtractor(**inputs).save_pretrained(folder)
    return folder
