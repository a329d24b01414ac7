"""Asterisk's English prompts, from Debian's asterisk-core-sounds-en and -en-wav."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...base import reading
from ...base.errors import UserError
from .files import read_header
from .manifest import Recording

DEBIAN_FOLDER = Path("/usr/share/asterisk/sounds/en_US_f_Allison")
_TRANSCRIPTS = "core-sounds-en.txt"
_DEBIAN_TRANSCRIPTS = Path(f"/usr/share/doc/asterisk-core-sounds-en/{_TRANSCRIPTS}.gz")
_HELD_OUT = 10  # one utterance in this many


@dataclass(frozen=True, slots=True)
class Utterance(Recording):
    text: str = ""

    def notes(self) -> dict[str, Any]:
        return {"text": self.text, "description": self.text}


def read_asterisk(folder: Path) -> tuple[list[Recording], list[Recording]]:
    """The training and the held-out prompts, sorted by name, without beeps and silences."""
    places = (folder / _TRANSCRIPTS, folder / f"{_TRANSCRIPTS}.gz", _DEBIAN_TRANSCRIPTS)
    listing = next(filter(Path.is_file, places), None)
    lines = reading.read_text(listing) if listing else ""
    utterances: list[Recording] = []
    for name, text in sorted(dict(re.findall(r"^([\w/-]+): (.*)", lines, re.MULTILINE)).items()):
        spoken = " ".join(re.sub(r"\[.*?\]|\(.*?\)|<.*?>", "", text).split())
        if spoken and (path := folder / f"{name}.wav").is_file():
            utterances.append(Utterance(str(path), *read_header(path), text=spoken))
    if len(utterances) < 2:
        raise UserError(
            f"Found no prompts with transcripts in {folder}.\nInstall Debian's "
            "asterisk-core-sounds-en and asterisk-core-sounds-en-wav, or set datasource.train to a "
            f"folder of their WAV files and {_TRANSCRIPTS}."
        )
    return [u for n, u in enumerate(utterances) if n % _HELD_OUT], utterances[::_HELD_OUT]
