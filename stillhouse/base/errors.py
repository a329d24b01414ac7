"""Mistakes that a user can fix, and the hints that go with them."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake that a user can fix. Commands print it with no traceback, and exit non-zero."""


def nearest(name: str, choices: Iterable[str]) -> str | None:
    by_lower = {choice.lower(): choice for choice in choices}
    match = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    return by_lower[match[0]] if match else None


def unknown(kind: str, name: object, choices: Iterable[str]) -> UserError:
    """An error that names a bad choice, the nearest valid one, and the rest."""
    choices = list(choices)
    guess = nearest(str(name), choices)
    hint = f" Did you mean {guess!r}?" if guess else ""
    listed = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    return UserError(f"Unknown {kind} {name!r}.{hint}\nChoices: {listed or 'none'}")
