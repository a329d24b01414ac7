"""The table of solvers: each one's schema and builder."""

from collections.abc import Callable
from typing import Any

from ..base.devices import pick_device
from ..base.errors import UserError, unknown
from ..base.schema import merged, parse
from ..engine.solver import Solver
from ..engine.world import World
from . import consistency, dmd, flow, ode_init, self_forcing
from .defaults import Node, as_dict, shipped
from .schema import RunConfig
from .workshop import AUTO, Assembly, Pins, Workshop

SOLVERS: dict[str, tuple[type[RunConfig], Callable[[Any, Workshop], Assembly]]] = {
    "flow": (flow.FlowRun, flow.build),
    "dmd": (dmd.DMDRun, dmd.build),
    "consistency": (consistency.ConsistencyRun, consistency.build),
    "ode_init": (ode_init.ODEInitRun, ode_init.build),
    "self_forcing": (self_forcing.SelfForcingRun, self_forcing.build),
}


def check_config(cfg: Node) -> RunConfig:
    """The whole config, typed."""
    data = as_dict(cfg)
    name = data.get("solver")
    if not isinstance(name, str) or name not in SOLVERS:
        raise unknown("solver", name, SOLVERS)
    defaults = merged(shipped("config"), shipped(f"solver/{name}"))
    for key in sorted(data.keys() - defaults.keys()):
        if owners := [other for other in SOLVERS if key in shipped(f"solver/{other}")]:
            raise UserError(
                f"The key {key!r} does not apply to solver={name}. Did you mean solver={owners[0]}?"
            )
    return parse(SOLVERS[name][0], merged(defaults, data))


def assemble(cfg: RunConfig, world: World, name: str, pins: Pins = None) -> Assembly:
    return SOLVERS[cfg.solver][1](cfg, Workshop(cfg, world, name, pins))


def auto_parents(cfg: RunConfig) -> dict[str, str]:
    """The solver behind each reference that is still `auto`."""
    started = "student" if cfg.continue_from or cfg.resume_from else None
    return {k: s for k, s in cfg.PARENTS.items() if getattr(cfg, k) == AUTO and k != started}


def get_solver(cfg: Node) -> Solver:
    """The solver that `cfg` describes, for one process. It trains nothing, so not `auto`."""
    run = check_config({key: value for key, value in as_dict(cfg).items() if key != "dora"})
    for key, solver in auto_parents(run).items():
        raise UserError(
            f"{key}=auto needs `dora run`, which trains it. Here, set {key} to a finished "
            f"solver={solver} run."
        )
    return assemble(run, World(pick_device(run.device)), run.solver).solver
