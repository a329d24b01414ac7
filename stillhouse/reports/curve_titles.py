"""Titles for a run's curves, which say whose loss each is."""

from .runs import SPEED, Run


def titled_curves(run: Run) -> dict[str, str]:
    """The logged name of each curve, by its title.

    A solver logs one network's metrics under bare names, and the others' as `ROLE_name`.
    """
    names = [name for name in run.curves if "/" not in name]
    others = [name.removesuffix("_grad_norm") for name in names if name.endswith("_grad_norm")]
    bare = next((role for role in run.roles if role not in others), None) or _guess(run, others)

    def title(name: str) -> str:
        if name in SPEED or name.startswith("valid "):
            return name
        for role in others:
            if name.startswith(f"{role}_"):
                judges = f"{role}_loss" in run.discriminators
                return f"{role}{' discriminator' * judges} {_spelt(name[len(role) + 1 :])}"
        if name in run.discriminators:
            return f"discriminator loss, in the {bare}"
        return f"{bare} {_spelt(name)}" if others or name == "loss" else name

    return {title(name): name for name in names}


def _spelt(name: str) -> str:
    return "adversarial loss" if name == "gan" else name


def _guess(run: Run, others: list[str]) -> str:
    """The role with the bare names, in a run that has no checkpoint to say."""
    if "student" in others:
        return "critic"
    if "teacher" in (run.card.get("parents") or ()):
        return "student"
    return "codec" if run.config.get("solver") == "compression" else "model"
