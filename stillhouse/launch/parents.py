"""The runs behind references that are `auto`."""

from ..builders.solvers import auto_parents
from .compose import Composed, compose, matches

# Without these, a parent could not read the same data.
_READING = ("dataset.latent_size", "dataset.timestep_scale", "dataset.allow_missing_text")
_INHERITED = ("dset", "datasource.*", "model", "model.*", *_READING)
# Where the job runs, which is the same for a parent trained inside it. None is in a signature.
_SETTING = ("device", "num_threads", "activation_checkpointing", "fsdp.*", "allow_changes")


def parents_of(child: Composed) -> dict[str, Composed]:
    """By the key that names them. So little is inherited that a sweep shares one parent."""
    inherited = [f"dset={child.delta['dset']}"] + [
        f"{key}={text}"
        for key, text in child.overrides.items()
        if matches(key, _INHERITED + _SETTING)
    ]
    solvers = auto_parents(child.cfg)
    return {key: compose([f"solver={solver}", *inherited]) for key, solver in solvers.items()}
