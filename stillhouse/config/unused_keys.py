"""Overrides that another setting leaves without effect, so that none is ignored in silence."""

from ..base.schema import flatten, plain
from .compose import Composed, matches
from .overrides import written


def unused_keys(run: Composed) -> dict[str, str]:
    """Find the overrides that have no effect, each with the setting to blame."""
    values, unused = flatten(plain(run.cfg)), dict[str, str]()
    for patterns, setting, in_effect in run.cfg.rules():
        if setting in values and not (values[setting] if in_effect is None else in_effect):
            text = value if isinstance(value := values[setting], str) else written(value)
            keys = (k for k in run.overrides if k != setting and matches(k, patterns.split()))
            unused |= dict.fromkeys(keys, f"{setting}={text}")
    return {key: unused[key] for key in run.overrides if key in unused}
