"""How long a text takes to say, and where a long one is cut."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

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
_ABBREVIATIONS = (
    "Mr|Mrs|Ms|Dr|Prof|Sr|Jr|Rev|Hon|Gen|Col|Capt|Lt|Sgt|Gov|Sen|Rep|Pres|St|Mt|Ave|Rd|Blvd|Inc|"
    "Ltd|Co|Corp|Dept|Fig|Vol|Jan|Feb|Apr|Aug|Sep|Sept|Oct|Nov|Dec|approx|cf|vs"
)
_CLOSING = "\"')\\]\u2019\u201d\u00bb\u300d\u300f\uff09"
# A stop that ends no sentence: after an abbreviation, a lone letter as in "e.g.", or "No. 5".
_INNER_STOP = rf"(?<![\w'\u2019])(?:(?:{_ABBREVIATIONS}|[A-HJ-Za-z])\. |No\. (?=\d))"
# What ends sentences, clauses, words, and at last any character.
_BREAKS = (
    rf"[.!?…]+[{_CLOSING}]* |[\u3002\uff01\uff1f]+[{_CLOSING}]*",
    r"[,;:] |[\u3001\uff0c\uff1b]",
    " ",
    ".",
)


def weight_of(text: str) -> float:
    """How long a text takes to say, in Latin letters. The pause at its end counts as one."""
    return 1 + sum(map(_weight, text.strip()))


def _weight(character: str) -> float:
    script, category = unicodedata.name(character, "?").split()[0], unicodedata.category(character)
    return _CATEGORIES.get(category[0], _SCRIPTS.get(script, 1.0))


def _split(text: str, level: int) -> list[str]:
    """Cut a text after each break of a level. Only the last level parts "Dr." from its name."""
    inner = {match.end() for match in re.finditer(_INNER_STOP, text)}
    ends = (match.end() for match in re.finditer(_BREAKS[level], text, re.DOTALL))
    kept = (end for end in ends if end not in inner or level == len(_BREAKS) - 1)
    return [text[start:end] for start, end in pairwise([0, *kept, len(text)]) if start < end]


def chunks_of(text: str, most: float) -> list[str]:
    """Cut a text into chunks of a weight of at most `most`, at the largest breaks that allow it."""

    def pieces(part: str, level: int) -> Iterator[str]:
        if level == len(_BREAKS) or weight_of(part) <= most:
            yield part
            return
        for piece in _split(part, level):
            yield from pieces(piece, level + 1)

    chunks = [""]
    for piece in pieces(text, 0):
        if chunks[-1].strip() and weight_of(chunks[-1] + piece) > most:
            chunks.append("")
        chunks[-1] += piece
    return [chunk.strip() for chunk in chunks if chunk.strip()]
