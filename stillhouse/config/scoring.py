"""The config for scoring a trained model again: its run's own, with some overrides."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..base.errors import UserError, nearest
from ..base.schema import flatten, merged, plain
from .compose import Composed, matches, nested, overridden
from .literals import literal, literal_overrides
from .overrides import GROUPS, by_key
from .schema import RunConfig
from .solvers import check_config
from .unused_keys import unused_keys

# What only training needs, and would take memory or files that may be gone.
_NO_TRAINING = {
    **{"execute_only": "evaluate", "optim.ema.use": False},
    **{"dataset.replicate": True, "datasource.generate": None},
}


def scoring_config(values: Mapping[str, Any], argv: Sequence[str]) -> Composed:
    """Apply a command's overrides to a run's `values`, by dotted key. Each must bear on a score.

    The result's `overrides` are by single key, even where `argv` gave a section.
    """
    tree: dict[str, Any] = {}
    for key, value in {**values, **_NO_TRAINING}.items():
        tree = merged(tree, nested(key, literal(value)))
    own, overrides = check_config(tree), by_key(literal_overrides(argv))
    _refuse_others(own, overrides.keys() & GROUPS)
    before = flatten(plain(own))
    given = flatten(overridden({}, overrides, before))
    try:
        cfg = check_config(overridden(tree, overrides, before))
    except UserError:
        _refuse_others(own, given)
        raise
    if cfg.execute_only not in ("valid", "evaluate"):
        raise UserError("Only execute_only=valid and execute_only=evaluate give scores.")
    _refuse_others(cfg, given)
    run = Composed(cfg, {key: str(value) for key, value in given.items()}, {}, None)
    for key, setting in unused_keys(run).items():
        raise UserError(f"{key} has no effect while {setting}.")
    return run


def _refuse_others(cfg: RunConfig, keys: Iterable[str]) -> None:
    known = flatten(plain(cfg))
    for key in keys:
        if not matches(key, patterns := list(cfg.scoring_keys())):
            usable = [name for name in known if matches(name, patterns)]
            guess = None if key in known or key in GROUPS else nearest(key, usable)
            raise UserError(
                f"{key} does not apply to the scores of this solver={cfg.solver} model."
                + (f" Did you mean {guess}?" if guess else "")
                + "\nThese do: "
                + ", ".join(p for p in patterns if any(matches(name, [p]) for name in known))
            )
