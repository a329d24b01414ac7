"""Which of a grid's runs wait for which."""

from dora import Explorer, Launcher
from dora.explore import Herd
from dora.shep import Shepherd

from ..base.links import SIG
from ..base.schema import flatten, plain
from ..config.compose import compose
from .main import Main
from .parents import parents_of


def explored(main: Main, explorer: Explorer) -> tuple[Herd, dict[str, set[str]]]:
    """A grid's runs with their parents, and what each needs. Nothing is submitted."""
    launcher = Launcher(Shepherd(main), main.get_slurm_config(), herd := Herd())
    explorer.explore(launcher)
    return herd, add_parents(launcher)


def add_parents(launcher: Launcher) -> dict[str, set[str]]:
    """Put each `auto` parent in the grid, and return the signatures that each run needs.

    A run also needs the runs of the grid that it names as `//sig/...`. A parent gets the
    resources of its first child.
    """
    herd, main = launcher._herd, launcher._main
    needs: dict[str, set[str]] = {}
    while pending := [sig for sig in herd.sheeps if sig not in needs]:
        for sig in pending:
            run = compose(herd.sheeps[sig].xp.argv)
            texts = (value for value in flatten(plain(run.cfg)).values() if isinstance(value, str))
            needs[sig] = {t.removeprefix(SIG).split("/")[0] for t in texts if t.startswith(SIG)}
            for parent in map(main.xp_of, parents_of(run).values()):
                herd.add_sheep(launcher._shepherd, parent.argv, herd.slurm_configs[sig])
                needs[sig].add(parent.sig)
    return {sig: wanted & herd.sheeps.keys() for sig, wanted in needs.items()}
