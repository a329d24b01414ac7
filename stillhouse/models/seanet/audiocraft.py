"""EnCodec, as AudioCraft exports it in `compression_state_dict.bin`."""

from typing import Any

from ...base.schema import Count, parse
from ..audio_family import RVQConfig
from ..audiocraft import Export, renamed
from ..weights import Weights
from .keys import SEANetKeys

_SUPPORTED = {
    "compression_model": "encodec",
    "encodec.quantizer": "rvq",
    "encodec.renormalize": False,
    "seanet.activation": "ELU",
    "seanet.activation_params.alpha": 1.0,
    "seanet.disable_norm_outer_blocks": 0,
    "seanet.decoder.final_activation": None,
}
# The keys of transformers' config, each with AudioCraft's key under `seanet` and its default.
_SETTINGS = {
    "num_residual_layers": ("n_residual_layers", 1),
    "norm_type": ("norm", "weight_norm"),
    "kernel_size": ("kernel_size", 7),
    "residual_kernel_size": ("residual_kernel_size", 3),
    "last_kernel_size": ("last_kernel_size", 7),
    "dilation_growth_rate": ("dilation_base", 2),
    "pad_mode": ("pad_mode", "constant"),
    "compress": ("compress", 2),
    "trim_right_ratio": ("decoder.trim_right_ratio", 1.0),
}
_NAMES = {
    r"^(encoder|decoder)\.model\.": r"\1.layers.",
    r"\.(conv\.conv|convtr\.convtr)\.": ".conv.",
    r"\.(conv|convtr)\.norm\.": ".norm.",
    r"^quantizer\.vq\.(layers\.\d+)\._codebook": r"quantizer.\1.codebook",
    r"\.weight_g$": ".parametrizations.weight.original0",
    r"\.weight_v$": ".parametrizations.weight.original1",
}


def codec_config(export: Export) -> dict[str, Any]:
    export.require(_SUPPORTED)
    sizes = {
        key: export.get(f"seanet.{key}") for key in ("ratios", "n_filters", "lstm", "dimension")
    }
    sizes |= {"family": "seanet", "causal": export.get("seanet.causal", False)}
    books = {key: export.get(f"rvq.{key}") for key in ("n_q", "bins")}
    books |= {"q_dropout": export.get("rvq.q_dropout", False)}
    rvq = parse(RVQConfig, books | {"decay": 0, "kmeans_iters": 0, "dead_share": 0}, "rvq.")
    form = export.checked(Count, "sample_rate"), export.checked(Count, "channels")
    network = parse(SEANetKeys, sizes, "seanet.").config(*form, rvq)["network"]
    network |= {
        ours: export.get(f"seanet.{key}", usual) for ours, (key, usual) in _SETTINGS.items()
    }
    return {"network": network | {"use_conv_shortcut": not export.get("seanet.true_skip", True)}}


def codec_weights(export: Export) -> Weights:
    return ((renamed(name, _NAMES), tensor) for name, tensor in export.tensors.items())
