"""Checks plain data (a config, a card, a cluster file) against a dataclass."""

import dataclasses
import functools
import json
import os
import typing
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

import pydantic
from pydantic import Discriminator, Field, Tag
from pydantic_core import ErrorDetails

from .errors import UserError, nearest, unknown

T = TypeVar("T")

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
# A guidance scale, or one for the high-noise expert and one for the low-noise one.
Guidance = Annotated[
    Annotated[NonNegative, Tag("")] | Annotated[tuple[NonNegative, NonNegative], Tag("pair")],
    Discriminator(lambda value: "pair" if isinstance(value, list | tuple) else ""),
]

_MAX_PROBLEMS = 4


def parse(schema: type[T], data: Any, prefix: str = "") -> T:
    """Build `schema` from `data`, with no unknown keys and no conversions but int to float.

    `prefix` is where `data` sits in the user's config, for the messages.
    """
    try:
        # Strict validation takes a mapping for a dataclass, and a list for a tuple, only as JSON.
        text = json.dumps(data, default=str)
        adapter = _adapter(typing.cast(Any, schema))
        return typing.cast(T, adapter.validate_json(text, strict=True, extra="forbid"))
    except pydantic.ValidationError as error:
        problems = dict.fromkeys(_explain(schema, e, prefix) for e in error.errors())
        raise UserError("\n".join(list(problems)[:_MAX_PROBLEMS])) from None


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten sections into dotted keys: `{"a": {"b": 1}}` -> `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        result[key] = merged(base[key], value) if both_sections else value
    return result


def plain(instance: Any) -> dict[str, Any]:
    """A dataclass as dictionaries and lists, ready for YAML or JSON."""
    return dict(json.loads(json.dumps(dataclasses.asdict(instance), default=os.fspath)))


def keys_of(schema: Any, prefix: str = "") -> Iterator[str]:
    """Every dotted key that `schema` takes."""
    types = typing.get_type_hints(schema)
    for field in dataclasses.fields(schema):
        if dataclasses.is_dataclass(types[field.name]):
            yield from keys_of(types[field.name], f"{prefix}{field.name}.")
        else:
            yield f"{prefix}{field.name}"


@functools.cache
def _adapter(schema: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(schema)


def _explain(schema: type, error: ErrorDetails, prefix: str) -> str:
    key, value = prefix + ".".join(map(str, error["loc"])).rstrip("."), error["input"]
    match error["type"]:
        case "unexpected_keyword_argument" | "extra_forbidden":
            key = next(iter(flatten({key: value})))
            keys = list(keys_of(schema, prefix))
            same_name = [k for k in keys if k.split(".")[-1] == key.split(".")[-1]]
            guess = nearest(key, same_name) or nearest(key, keys)
            if same_name and "." not in key:
                guess = same_name[0]
            return f"Unknown key {key!r}." + (f" Did you mean {guess!r}?" if guess else "")
        case "missing":
            return f"The key {key!r} is missing."
        case "literal_error":
            expected = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "")
            return str(unknown(key, value, expected.split(", ")))
        case "value_error":
            return str(error["ctx"]["error"])
        case "dataclass_type":
            return f"{key or 'The file'} must be a section of keys, not {value!r:.200}."
    reason = error["msg"].replace("Input should be", "it must be").replace("array", "list")
    return f"Bad value {key}={json.dumps(value, ensure_ascii=False):.200}: {reason}."
