"""Optional dependencies, imported when first needed."""

import importlib
import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from .errors import UserError

_EXTRAS = {
    **dict.fromkeys(["accelerate", "av", "diffusers", "huggingface_hub", "peft"], "vision"),
    **dict.fromkeys(["pyarrow", "tokenizers", "transformers"], "vision"),
    **dict.fromkeys(["iso639", "jiwer", "julius", "pystoi", "soundfile", "soxr"], "audio"),
    **dict.fromkeys(["torch_fidelity", "torchvision"], "fid"),
    "torchaudio": "higgs",
    "visqol": "visqol",
    "wandb": "wandb",
}


def need(name: str, package: str | None = None, extra: str | None = None) -> Any:
    """Import a module, or name the extra that it lacks: `extra`, if several have it."""
    try:
        return importlib.import_module(name, package)
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing not in _EXTRAS:
            raise
        command = install_command(extra or _EXTRAS[missing])
        raise UserError(f"This needs {missing}. Run: {command}") from None


def install_command(extra: str) -> str:
    """The pip command that installs an extra from where Stillhouse came.

    A package of that name on an index may be another project.
    """
    with suppress(metadata.PackageNotFoundError):
        source = json.loads(
            metadata.distribution("stillhouse").read_text("direct_url.json") or "{}"
        )
        if source.get("dir_info", {}).get("editable"):
            folder = url2pathname(urlparse(source["url"]).path)
            return shlex.join(["pip", "install", "-e", f"{folder}[{extra}]"])
        if git := source.get("vcs_info"):
            place = source["url"].replace("file:///", "file://localhost/")  # pip wants a host
            url = f"{git['vcs']}+{place}@{git['commit_id']}"
            return shlex.join(["pip", "install", f"stillhouse[{extra}] @ {url}"])
    return shlex.join(["pip", "install", f"stillhouse[{extra}]"])  # pip keeps the one it finds


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence transformers' warnings, around calls where they are harmless and unavoidable."""
    logs = need("transformers").logging
    level = logs.get_verbosity()
    logs.set_verbosity_error()
    try:
        yield
    finally:
        logs.set_verbosity(level)
