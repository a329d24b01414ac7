"""How OmniVoice cleans a text, and the tags for sounds that it tokenises on their own."""

import re

_TAGS = (
    *("laughter", "sigh", "confirmation-en", "dissatisfaction-hnn"),
    *(f"question-{sound}" for sound in ("en", "ah", "oh", "ei", "yi")),
    *(f"surprise-{sound}" for sound in ("ah", "oh", "wa", "yo")),
)
_TAG = re.compile(rf"(\[(?:{'|'.join(_TAGS)})\])")
_BESIDE_AN_IDEOGRAPH = re.compile(r"(?<=[\u4e00-\u9fff]) | (?=[\u4e00-\u9fff])")
_BRACKETS = str.maketrans("\uff08\uff09", "()")


def pieces_of(text: str) -> list[str]:
    """Clean a text, and cut it before and after each tag."""
    text = " ".join(re.sub(r"[\r\n]", "", text).translate(_BRACKETS).split())
    return list(filter(None, _TAG.split(_BESIDE_AN_IDEOGRAPH.sub("", text))))
