"""How the condition of one example is kept in a safetensors file.

Its text [L, D] is stored under a key such as `text.3`, and each other tensor under `text.3/NAME`.
The mask is left out where it marks exactly the rows of the text that are not zero.
"""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from ..base.condition import Condition


def tensors_of(cond: Condition, key: str) -> dict[str, Tensor]:
    """The tensors to store for a condition of one row."""
    own = {
        name: tensor[0].to("cpu", copy=True).contiguous() for name, tensor in cond.tensors.items()
    }
    if Condition.of_text(cond["text"])["text_mask"].equal(cond["text_mask"]):
        del own["text_mask"]
    return {key: own.pop("text")} | {f"{key}/{name}": tensor for name, tensor in own.items()}


def read_condition(file: Any, key: str) -> Condition:
    """Read a condition of one row, in float32, from an open safetensors file."""
    names = (name for name in file.keys() if name.startswith(f"{key}/"))  # noqa: SIM118
    others = {name.partition("/")[2]: file.get_tensor(name)[None].clone() for name in names}
    return Condition.of_text(file.get_tensor(key)[None].clone()).replace(**others).float()


def of_texts(texts: Iterable[Tensor]) -> Condition:
    """One float32 batch of embedded texts, each [L, D], that come without masks."""
    return Condition.cat([Condition.of_text(text[None].float()) for text in texts])
