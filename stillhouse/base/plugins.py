"""Finds and imports plug-ins: files in `$STILLHOUSE_HOME/plugins`, and installed entry points.

Nothing else is ever imported as a plug-in. A model card only names one.
"""

import functools
import importlib
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib import metadata
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path

from . import files
from .errors import UserError

ENTRY_POINTS = "stillhouse.plugins"
HOME_PACKAGE = f"{__package__}.home_plugins"
_INIT = "__init__.py"


def home_modules() -> dict[str, Path]:
    """The modules and packages in `$STILLHOUSE_HOME/plugins`, by the name that imports each."""
    home, modules = files.home_dir(), dict[str, Path]()
    for path in files.visible_files(folder := home / "plugins", [".py"]) if home else ():
        top = folder / path.relative_to(folder).parts[0]
        source = top / _INIT if top.is_dir() else top
        if not source.is_file():
            raise UserError(
                f"The plug-in folder {top} has no {_INIT}. Add one, or move the folder."
            )
        name = f"{HOME_PACKAGE}.{(top.name if top.is_dir() else top.stem).replace('.', '_')}"
        if modules.setdefault(name, source) != source:
            raise UserError(f"The plug-ins {modules[name]} and {source} have one name. Rename one.")
    return modules


@functools.cache
def entry_points() -> tuple[metadata.EntryPoint, ...]:
    return tuple(sorted(metadata.entry_points(group=ENTRY_POINTS), key=lambda each: each.name))


def import_home_module(name: str, path: Path) -> None:
    """Import one plug-in of the user's. A name that starts with `_` marks a helper of others."""
    if not name.rpartition(".")[2].startswith("_"):
        _explaining(str(path), lambda: importlib.import_module(name))


@functools.cache
def import_entry_point(entry: metadata.EntryPoint) -> None:
    """Import an installed plug-in, and call it if the entry point names a function."""

    def load() -> None:
        if callable(loaded := entry.load()):
            loaded()

    _explaining(f"{entry.name} (installed, as {entry.value})", load)


def _explaining(plugin: str, load: Callable[[], object]) -> None:
    try:
        load()
    except (Exception, SystemExit) as error:  # a plug-in may raise anything
        report = traceback.TracebackException.from_exception(error)
        ours = (__file__, "<frozen importlib", str(Path(importlib.__file__).parent))
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
        text = "".join(report.format()).rstrip()
        raise UserError(
            f"The plug-in {plugin} failed to load. Mend or remove it.\n{text}"
        ) from None


def forget_home_modules() -> None:
    for name in [name for name in sys.modules if name.startswith(f"{HOME_PACKAGE}.")]:
        vars(sys.modules[HOME_PACKAGE]).pop(name.rpartition(".")[2], None)
        del sys.modules[name]


def plugin_path(module: str) -> Path | None:
    """The file or the package folder of the plug-in that holds `module`. None for our own."""
    depth = HOME_PACKAGE.count(".") + 2 if module.startswith(HOME_PACKAGE) else 1
    top = ".".join(module.split(".")[:depth])
    file = None if top == "stillhouse" else getattr(sys.modules.get(top), "__file__", None)
    if file is None:
        return None
    return Path(file).parent if Path(file).name == _INIT else Path(file)


def installed_config_dirs() -> list[Path]:
    """The `config` folders that lie beside installed plug-ins, inside their packages."""
    modules = (sys.modules.get(entry.module) for entry in entry_points())
    sources = (module.__file__ for module in modules if module and module.__package__)
    return list(dict.fromkeys(Path(file).with_name("config") for file in sources if file))


class HomeFinder:
    """Lets Python import the user's plug-ins, as it must to unpickle a dataset in a worker."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if not (name.startswith(HOME_PACKAGE) and (source := home_modules().get(name))):
            return None
        return spec_from_file_location(name, source, loader=SourceFileLoader(name, str(source)))
