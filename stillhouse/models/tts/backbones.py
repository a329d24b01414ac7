"""The text model that a speech model starts from, and its tokenizer."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

from ...base import model_folders, reading
from ...base.errors import UserError
from ...base.extras import need, quiet_transformers
from ...base.links import Link
from ...data.speech.documents import SPECIAL_TOKENS
from ..encoders import folder_of, loading
from ..weights import Weights, read_weights

_NEW_PAD = "<|pad|>"
_EMBEDDINGS = "embed_tokens.weight"


def load_tokenizer(link: Link | None, token_ids: dict[str, int] | None = None) -> Any:
    """Load a tokenizer, with the special tokens and a pad token, at `token_ids` if given.

    With no `link`, the tokenizer reads bytes.
    """
    library = need("transformers", extra="audio")
    if link:
        with loading(folder := folder_of(link)), quiet_transformers():
            tokenizer = library.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            if len(tokenizer) <= len(tokenizer.all_special_ids):
                raise ValueError("it has no tokenizer.")
    else:
        tokenizer = library.ByT5Tokenizer(extra_ids=0)
    tokenizer.add_tokens(list(SPECIAL_TOKENS), special_tokens=True)
    if tokenizer.pad_token is None:
        tokenizer.add_special_tokens({"pad_token": _NEW_PAD})
    if token_ids and ids_of(tokenizer) != token_ids:
        raise UserError(f"The tokenizer of {link and link.reference} is not the one of this model.")
    return tokenizer


def ids_of(tokenizer: Any) -> dict[str, int]:
    ids = {token: tokenizer.convert_tokens_to_ids(token) for token in SPECIAL_TOKENS}
    if len({*ids.values(), None, tokenizer.unk_token_id}) < len(ids) + len(
        {None, tokenizer.unk_token_id}
    ):
        raise UserError("This tokenizer lacks the special tokens. Use build_model_and_tokenizer's.")
    return ids | {"pad": tokenizer.pad_token_id}


def network_of(folder: Path) -> dict[str, Any]:
    if not (model_folders.model_type(folder) and model_folders.weights_in(folder)):
        raise UserError(f"{folder} is not a model of transformers, with its config and weights.")
    config = reading.read_json(folder / "config.json")
    if "quantization_config" in config:
        raise UserError(f"{folder} is quantised, and cannot be trained. Name the original.")
    return without_spare_keys(config)


def without_spare_keys(config: dict[str, Any]) -> dict[str, Any]:
    spare = ("architectures", "dtype", "torch_dtype", "auto_map", "transformers.js_config")
    return {k: v for k, v in config.items() if k[:1] != "_" and k not in spare}


def with_backbone(folder: Path, fresh: Weights) -> Iterator[tuple[str, Tensor]]:
    """Put the backbone's weights in place of the fresh `llm`'s.

    A new token's embedding starts at the mean of the others.
    """
    stored = {
        name.removeprefix("model."): tensor
        for path in model_folders.weight_files(folder)
        for name, tensor in read_weights(path, lambda name: not name.startswith("lm_head."))
    }
    for name, value in fresh:
        if name.startswith("llm."):
            if (known := stored.pop(key := name.removeprefix("llm."), None)) is None:
                raise UserError(f"The weights in {folder} lack {key}.")
            if key == _EMBEDDINGS and len(known) < len(value):
                value[: len(known)], value[len(known) :] = known, known.float().mean(dim=0)
            else:
                value = known
        yield name, value
    if spare := [name for name in stored if not name.endswith(".inv_freq")]:  # which is computed
        raise UserError(f"{spare[0]}, in {folder}, has no place in the backbone.")
