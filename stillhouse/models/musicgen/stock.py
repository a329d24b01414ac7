"""MusicGen in transformers' layout, where one file holds the model, its codec and its T5."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...base import files, model_folders
from ...base.errors import UserError
from ...base.extras import need, quiet_transformers
from ...base.layout import WEIGHTS
from ...base.schema import parse
from ..audio.chroma import CLASSES, chroma_hop
from ..weights import fill, read_weights, write_weights
from .network import AudioLM, LMConfig
from .tokens import TokenSampler

CODEC_PART, TEXT_PART = "audio_encoder.", "text_encoder."  # how their tensors' names begin


def read_config(name: str, folder: Path) -> LMConfig:
    library = need("transformers", extra="audio")
    try:
        with quiet_transformers():  # of a pad token beyond the vocabulary, as the releases have
            c = library.AutoConfig.from_pretrained(folder)
    except Exception as error:  # its checks raise many kinds
        raise UserError(f"Cannot read {folder / 'config.json'}: {error}") from None
    decoder, codec = c.decoder, c.audio_encoder
    if codec.audio_channels != 1:
        raise UserError(f"{name} has a stereo codec. The releases, stereo too, have a mono one.")
    each = decoder.num_codebooks // decoder.audio_channels
    usual = decoder.activation_function == "gelu" and codec.model_type == "encodec"
    if not usual or getattr(c, "num_chroma", CLASSES) != CLASSES:
        raise UserError(f"{name} needs GELU, EnCodec and 12 pitch classes, as the releases have.")
    if decoder.vocab_size != codec.codebook_size or each > codec.num_quantizers:
        raise UserError(
            f"{name} models {each} codebooks of {decoder.vocab_size}, but its "
            f"codec has {codec.num_quantizers} of {codec.codebook_size}."
        )
    return LMConfig(
        *(codec.sampling_rate, decoder.audio_channels, decoder.vocab_size, decoder.num_codebooks),
        *(decoder.hidden_size, decoder.num_hidden_layers, decoder.num_attention_heads),
        *(decoder.ffn_dim, c.text_encoder.name_or_path or name, c.text_encoder.hidden_size),
        getattr(c, "chroma_length", None),
        interleaved=decoder.audio_channels == 2,
    )


def read_text_encoder(folder: Path) -> nn.Module:
    library = need("transformers")
    config = library.AutoConfig.from_pretrained(folder).text_encoder
    model: nn.Module = library.AutoModelForTextEncoding.from_config(config, dtype=torch.float32)
    names, weights = model.state_dict(keep_vars=True), {}
    for path in model_folders.weight_files(folder):
        for name, tensor in read_weights(path, lambda name: name.startswith(TEXT_PART)):
            weights[names[name.removeprefix(TEXT_PART)]] = tensor  # a tied one has any name
    fill(model, ((name, weights[p]) for name, p in names.items() if p in weights), folder)
    return model.eval()


def write_musicgen(
    model: AudioLM, settings: Mapping[str, Any], codec: Any, text: Mapping[str, Any], folder: Path
) -> None:
    """Write the model with its SEANet `codec`, its sampler's `settings`, and its `text` parts."""
    library, c = need("transformers", extra="audio"), model.config
    sampler, tokenizer, reader = (
        parse(TokenSampler, settings),
        text["tokenizer"],
        text["text_encoder"],
    )

    def tensors() -> Iterator[tuple[str, Tensor]]:
        yield from model.state_dict().items()
        yield from ((TEXT_PART + name, x) for name, x in reader.named_parameters())
        yield from codec.state_dict(prefix=CODEC_PART).items()

    write_weights(tensors(), folder / WEIGHTS)
    each = c.codebooks // c.streams_per_delay
    places = math.ceil(sampler.window_s * codec.frame_rate) + each
    special = {"pad_token_id": c.cardinality, "bos_token_id": c.cardinality}
    decoder = {
        "vocab_size": c.cardinality,
        "num_codebooks": c.codebooks,
        "audio_channels": c.channels,
        "hidden_size": c.width,
        "num_hidden_layers": c.depth,
        "num_attention_heads": c.heads,
        "ffn_dim": c.ffn,
        "dropout": 0.0,
        "max_position_embeddings": max(2048, 2 * places),
    }
    # transformers encodes an audio prompt at the first bandwidth, and sizes the codec by the last.
    most = codec.config.target_bandwidths[-1]
    ours = most if each == codec.num_codebooks else _kbps(codec, each)
    parts = {
        "text_encoder": reader.config.to_dict() | {"_name_or_path": ""},
        "audio_encoder": codec.config.to_dict() | {"target_bandwidths": sorted({ours, most})},
        "decoder": decoder | special | {"decoder_start_token_id": c.cardinality},
    }
    melody = {"chroma_length": c.melody_frames} if c.melody_frames else {}
    config = getattr(library, f"{stock_name(c)}Config")(**parts, **melody)
    config.architectures = [f"{stock_name(c)}ForConditionalGeneration"]
    config.save_pretrained(folder)
    generation = {"guidance_scale": sampler.guidance, "do_sample": sampler.temperature > 0}
    if sampler.temperature:
        generation |= {"temperature": sampler.temperature, "top_k": sampler.top_k}
        generation |= {"top_p": sampler.top_p or 1.0}
    library.GenerationConfig(
        max_length=places, decoder_start_token_id=c.cardinality, **special, **generation
    ).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    _write_extractor(library, c, sampler.window_s, folder)


def stock_name(c: LMConfig) -> str:
    return "MusicgenMelody" if c.melody_frames else "Musicgen"


def _kbps(codec: Any, codebooks: int) -> float:
    """The bandwidth of so many codebooks, with half a one to spare: transformers rounds down."""
    bits: float = math.ceil(codec.frame_rate) * math.log2(codec.cardinality)
    return (codebooks + 0.5) * bits / 1000


def _write_extractor(library: Any, c: LMConfig, window_s: float, folder: Path) -> None:
    if not c.melody_frames:
        library.EncodecFeatureExtractor(c.channels, c.sample_rate).save_pretrained(folder)
        return
    settings = {  # its class cannot be imported without torchaudio
        "feature_extractor_type": "MusicgenMelodyFeatureExtractor",
        "sampling_rate": c.sample_rate,
        "hop_length": chroma_hop(c.sample_rate),
        "n_fft": 4 * chroma_hop(c.sample_rate),
        "chunk_length": math.ceil(window_s),
    }
    files.write_json(folder / "preprocessor_config.json", settings)
