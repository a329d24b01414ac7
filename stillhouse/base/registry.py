"""Solvers, model families and data kinds by name. Ours and plug-ins' register in the same way."""

import importlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from . import plugins
from .errors import UserError, unknown
from .files import PACKAGE

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """A table that modules fill when they are imported. It imports them when it is first read.

    Looking up one of our own names imports no plug-in. Any other name, or listing the names, does.
    """

    _all: ClassVar[list["Registry[Any]"]] = []
    _imported: ClassVar[dict[str, Path] | None] = None  # the user's plug-ins, once they are in

    def __init__(self, kind: str, built_in: str) -> None:
        """Make a registry. `built_in` is a glob for our own modules that register in it."""
        self.kind, self._built_in = kind, [built_in]
        self._entries: dict[str, tuple[T, str]] = {}  # each with the module that defines it
        self._all.append(self)

    def register(self, name: str, value: T, defined_by: object) -> None:
        """Add an entry. `defined_by` is a function or a class of the module that brings it."""
        module = getattr(defined_by, "func", defined_by).__module__
        if plugins.plugin_path(module):
            self._import_built_in()
        if name in self._entries:
            owner = plugins.plugin_path(self._entries[name][1]) or "Stillhouse"
            raise UserError(f"The {self.kind} {name!r} is already registered by {owner}.")
        self._entries[name] = value, module

    def find(self, name: object) -> T:
        """The entry of this name, or else an error that lists the choices."""
        if not isinstance(name, str) or name not in self:
            hint = "A plug-in adds more, from $STILLHOUSE_HOME/plugins or an installed package."
            raise UserError(f"{unknown(self.kind, name, self)}\n{hint}")
        return self[name]

    def plugin(self, name: str) -> Path | None:
        """The file or folder of the plug-in that registered `name`. None for one of ours."""
        return plugins.plugin_path(self._entries[name][1]) if name in self else None

    def __getitem__(self, name: str) -> T:
        self._import_built_in()
        if name not in self._entries or self._entries[name][1].startswith(plugins.HOME_PACKAGE):
            self.import_plugins()
        return self._entries[name][0]

    def __iter__(self) -> Iterator[str]:
        self._import_built_in()
        self.import_plugins()
        return iter(sorted(self._entries))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _import_built_in(self) -> None:
        while self._built_in:
            for path in sorted(PACKAGE.glob(self._built_in.pop())):
                parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
                importlib.import_module(".".join(parts))

    @classmethod
    def import_plugins(cls) -> None:
        """Import every plug-in. Those of an earlier `$STILLHOUSE_HOME` are dropped."""
        if (modules := plugins.home_modules()) == cls._imported:
            return
        plugins.forget_home_modules()
        for registry in cls._all:
            for name, (_, module) in list(registry._entries.items()):
                if module.startswith(plugins.HOME_PACKAGE):
                    del registry._entries[name]
        cls._imported = modules  # now, as a plug-in may read a registry
        try:
            for entry in plugins.entry_points():
                plugins.import_entry_point(entry)
            for name, path in modules.items():
                plugins.import_home_module(name, path)
        except UserError:
            cls._imported = None
            raise
