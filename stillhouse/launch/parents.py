"""The parent runs that train the models for references set to `auto`."""

from ..base.errors import UserError
from ..builders.context import named_models
from ..cards.dependency_copies import SMALL_BYTES
from ..config.compose import Composed, compose, matches
from ..config.literals import literal
from ..config.overrides import written
from ..config.solvers import auto_parents
from ..config.unused_keys import unused_keys

_INHERITED = ("dset", "datasource.*")
_TAUGHT = ("causal.*", "negative_prompt")
# Where the job runs, which is the same for a parent trained inside it. None is in a signature.
_SETTING = (
    *("device", "num_threads", "activation_checkpointing", "allow_changes"),
    *("fsdp.*", "parallel.*", "kernels.attention"),
)


def parents_of(child: Composed) -> dict[str, Composed]:
    """Compose a run's `auto` parents, by key. They inherit so little that a sweep shares one."""
    parents = {}
    for key, solver in auto_parents(child.cfg).items():
        if child.cfg.pretrained:
            raise _too_large(key, solver)
        inherited = _INHERITED + child.cfg.inherited_by(key) + _SETTING
        argv = [f"solver={solver}", f"dset={child.delta['dset']}"]
        argv += [f"{k}={text}" for k, text in child.overrides.items() if matches(k, inherited)]
        taught = {k: f"{k}={text}" for k, text in child.overrides.items() if matches(k, _TAUGHT)}
        if recipe := child.cfg.parent_recipe(key):  # which names its own parents
            argv.append(f"recipe={written(recipe)}")
            try:
                unused = unused_keys(compose([*argv, *taught.values()]))
            except UserError as error:
                raise UserError(
                    f"{key}=auto is a run of solver={solver} with recipe={recipe}. In it:\n{error}"
                ) from None
            # An unused key would only change the signature, and train the same parent again.
            argv += [override for k, override in taught.items() if k not in unused]
        elif key == "student":  # it must be the same kind of model, under the same teacher
            teacher = written(literal(getattr(child.cfg, "teacher", None)))
            argv += [*taught.values(), f"teacher={teacher}"]
        parents[key] = compose(argv)
    return parents


def check_size(key: str, parent: Composed) -> None:
    """Refuse an `auto` parent that is not small. The parent's own references must exist."""
    if any(saved.nbytes > SMALL_BYTES for saved in named_models(parent.cfg).values()):
        raise _too_large(key, parent.cfg.solver)


def _too_large(key: str, solver: str) -> UserError:
    return UserError(
        f"{key}=auto would train a model of a published size unasked. Run solver={solver} first, "
        f"and set {key} to that run or to another reference."
    )
