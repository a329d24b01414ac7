"""MusicGen and AudioGen, as AudioCraft exports them in `state_dict.bin`."""

from ...base.errors import UserError
from ...base.schema import Count, Positive, parse
from ..audio.chroma import CLASSES, chroma_hop
from ..audiocraft import Export, renamed
from ..weights import Weights
from .network import LMConfig

_TRANSFORMER = {
    **{"activation": "gelu", "norm": "layer_norm", "norm_first": True, "layer_scale": None},
    **dict.fromkeys(["bias_ff", "bias_attn", "bias_proj", "xpos"], False),
    **dict.fromkeys(["qk_layer_norm", "qk_layer_norm_cross"], False),
    **{"positional_embedding": "sin", "max_period": 10_000, "positional_scale": 1},
    **{"kv_repeat": 1, "past_context": None},
}
_SUPPORTED = {
    **{f"transformer_lm.{key}": value for key, value in _TRANSFORMER.items()},
    "lm_model": "transformer_lm",
    "codebooks_pattern.modeling": "delay",
    "codebooks_pattern.delay.flatten_first": 0,
    "codebooks_pattern.delay.empty_initial": 0,
    "interleave_stereo_codebooks.per_timestep": False,
    "conditioners.description.model": "t5",
    "conditioners.description.t5.finetune": False,
    "conditioners.description.t5.normalize_text": False,
    "conditioners.self_wav.model": "chroma_stem",
    "conditioners.self_wav.chroma_stem.n_chroma": CLASSES,
    "conditioners.self_wav.chroma_stem.argmax": True,
    "fuser.cross_attention_pos_emb": False,
    "fuser.sum": [],
}
_CONDITIONERS = "condition_provider.conditioners."
_TEXT, _MELODY = (f"{_CONDITIONERS}{name}.output_proj." for name in ("description", "self_wav"))
_TRUNK = "decoder.model.decoder."
_NAMES = {
    r"^emb\.": _TRUNK + "embed_tokens.",
    r"^linears\.": "decoder.lm_heads.",
    r"^out_norm\.": _TRUNK + "layer_norm.",
    r"^transformer\.": _TRUNK,
    r"\.cross_attention\.": ".encoder_attn.",
    r"\.linear(\d)\.": r".fc\1.",
    r"\.norm1\.": ".self_attn_layer_norm.",
    r"\.norm_cross\.": ".encoder_attn_layer_norm.",
    r"\.norm2\.": ".final_layer_norm.",
    _TEXT: "enc_to_dec_proj.",
    _MELODY: "audio_enc_to_dec_proj.",
}


def is_language_model(export: Export) -> bool:
    return "emb.0.weight" in export.tensors


def lm_config(export: Export) -> LMConfig:
    if (projection := export.tensors.get(_TEXT + "weight")) is None:
        raise UserError(f"{export.path} reads no description. MusicGen and AudioGen are supported.")
    stereo = bool(export.get("interleave_stereo_codebooks.use", False))
    streams = export.checked(Count, "transformer_lm.n_q")
    melody = _MELODY + "weight" in export.tensors
    fuser = ([], ["self_wav", "description"]) if melody else (["description"], [])
    delays = [k // (1 + stereo) for k in range(streams)]
    pattern = {"fuser.cross": fuser[0], "fuser.prepend": fuser[1]}
    export.require(_SUPPORTED | pattern | {"codebooks_pattern.delay.delays": delays})
    width, rate = export.checked(Count, "transformer_lm.dim"), export.checked(Count, "sample_rate")
    name = str(export.get("conditioners.description.t5.name"))
    samples = round(export.checked(Positive, "dataset.segment_duration") * rate)
    sizes = {
        "sample_rate": rate,
        "channels": export.get("channels"),
        "cardinality": export.get("transformer_lm.card"),
        "codebooks": streams,
        "width": width,
        "depth": export.get("transformer_lm.num_layers"),
        "heads": export.get("transformer_lm.num_heads"),
        "ffn": int(export.checked(Positive, "transformer_lm.hidden_scale", 4) * width),
        "text_encoder": f"google-t5/{name}" if name.startswith("t5-") else name,
        "text_width": projection.shape[1],
        "melody_frames": 1 + samples // chroma_hop(rate) if melody else None,
        "interleaved": stereo,
        "always_projects": projection.shape[1] == width,
    }
    return parse(LMConfig, sizes)


def lm_weights(export: Export) -> Weights:
    """Yield the tensors under our names. An attention's one input projection becomes three."""
    for stored, tensor in export.tensors.items():
        if (name := renamed(stored, _NAMES)).endswith("in_proj_weight"):
            for letter, third in zip("qkv", tensor.chunk(3), strict=True):
                yield name.replace("in_proj_weight", f"{letter}_proj.weight"), third.clone()
        elif not name.startswith(_CONDITIONERS):  # the chroma's window and filters are computed
            yield name, tensor
