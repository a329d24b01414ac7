"""How long a text takes to say, and where a long one is cut."""

import re
import unicodedata
from collections.abc import Iterator

# In the time of a Latin letter, by the start of a character's Unicode name. They are rough.
_SCRIPTS = {
    "CJK": 3.0,
    "HANGUL": 2.5,
    "HIRAGANA": 2.2,
    "KATAKANA": 2.2,
    "ARABIC": 1.5,
    "HEBREW": 1.5,
}
_CATEGORIES = {"N": 3.5, "M": 0.5, "P": 0.5, "C": 0.0}  # numbers, marks, punctuation, controls
# After sentences, clauses, words, and at last any character.
_CUTS = (
    r"(?<=[.!?…] )|(?<=[\u3002\uff01\uff1f])",
    r"(?<=[,;:] )|(?<=[\u3001\uff0c\uff1b])",
    r"(?<= )",
    "",
)


def weight_of(text: str) -> float:
    """How long a text takes to say, in Latin letters. The pause at its end counts as one."""
    return 1 + sum(map(_weight, text.strip()))


def _weight(character: str) -> float:
    script, category = unicodedata.name(character, "?").split()[0], unicodedata.category(character)
    return _CATEGORIES.get(category[0], _SCRIPTS.get(script, 1.0))


def chunks_of(text: str, most: float) -> list[str]:
    """Cut a text into chunks of a weight of at most `most`, at the largest breaks that allow it."""

    def pieces(part: str, level: int) -> Iterator[str]:
        if level == len(_CUTS) or weight_of(part) <= most:
            yield part
            return
        for piece in filter(None, re.split(_CUTS[level], part)):
            yield from pieces(piece, level + 1)

    chunks = [""]
    for piece in pieces(text, 0):
        if chunks[-1].strip() and weight_of(chunks[-1] + piece) > most:
            chunks.append("")
        chunks[-1] += piece
    return [chunk.strip() for chunk in chunks if chunk.strip()]
