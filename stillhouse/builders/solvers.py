"""The table of solvers: each one's schema and builder."""

from collections.abc import Callable
from typing import Any

from ..base.devices import pick_device
from ..base.errors import UserError, unknown
from ..base.schema import merged, parse
from ..engine.solver import Solver
from ..engine.world import World
from . import consistency, dmd, flow, ode_init, self_forcing
from .audio import compression, diffusion, lm, tts
from .audio.speech_schema import TTSRun
from .audio.workshop import AudioWorkshop
from .defaults import Node, as_dict, shipped
from .schema import RunConfig
from .vision import VisionWorkshop
from .workshop import AUTO, Assembly, Pins, Workshop

SOLVERS: dict[str, tuple[type[RunConfig], Callable[[Any, Any], Assembly]]] = {
    "flow": (flow.FlowRun, flow.build),
    "dmd": (dmd.DMDRun, dmd.build),
    "consistency": (consistency.ConsistencyRun, consistency.build),
    "ode_init": (ode_init.ODEInitRun, ode_init.build),
    "self_forcing": (self_forcing.SelfForcingRun, self_forcing.build),
    "compression": (compression.CompressionRun, compression.build),
    "diffusion": (diffusion.DiffusionRun, diffusion.build),
    "musicgen": (lm.MusicGenRun, lm.build),
    "audiogen": (lm.AudioGenRun, lm.build),
    "tts": (TTSRun, tts.build),
}
ALIASES = {"lm": "musicgen", "sound_lm": "audiogen"}
_DEFAULT_MODELS = {
    "compression": "spectral/small",
    "diffusion": "unet/small",
    "musicgen": "lm/tiny",
    "audiogen": "lm/tiny",
    "tts": "bytes/tiny",
}  # for partial configs
_WORKSHOPS: dict[str, type[Workshop[Any]]] = {"vision": VisionWorkshop, "audio": AudioWorkshop}


def check_config(cfg: Node) -> RunConfig:
    """The whole config, typed."""
    data = as_dict(cfg)
    name = data["solver"] = ALIASES.get(str(data.get("solver")), data.get("solver"))
    if not isinstance(name, str) or name not in SOLVERS:
        raise unknown("solver", name, SOLVERS)
    defaults = _defaults(name)
    for key in sorted(data.keys() - defaults.keys() - {"model"}):
        if owners := [other for other in SOLVERS if key in _defaults(other)]:
            raise UserError(
                f"The key {key!r} does not apply to solver={name}. Did you mean solver={owners[0]}?"
            )
    if (model := _DEFAULT_MODELS.get(name)) and "family" not in (data.get("model") or {}):
        preset = shipped(f"model/{model}")
        defaults = merged(defaults, preset if "model" in preset else {"model": preset})
    return parse(SOLVERS[name][0], merged(defaults, data))


def _defaults(solver: str) -> dict[str, Any]:
    common = merged(shipped("config"), shipped(f"domain/{SOLVERS[solver][0].DOMAIN}"))
    return merged(common, shipped(f"solver/{solver}"))


def workshop_of(cfg: RunConfig) -> type[Workshop[Any]]:
    return tts.SpeechWorkshop if isinstance(cfg, TTSRun) else _WORKSHOPS[cfg.DOMAIN]


def assemble(cfg: RunConfig, world: World, name: str, pins: Pins = None) -> Assembly:
    return SOLVERS[cfg.solver][1](cfg, workshop_of(cfg)(cfg, world, name, pins))


def auto_parents(cfg: RunConfig) -> dict[str, str]:
    """The solver behind each reference that is still `auto`."""
    brought = cfg.brought()
    return {k: s for k, s in cfg.PARENTS.items() if getattr(cfg, k) == AUTO and k not in brought}


def get_solver(cfg: Node) -> Solver:
    """The solver that `cfg` describes, for one process. It trains nothing, so not `auto`."""
    run = check_config({key: value for key, value in as_dict(cfg).items() if key != "dora"})
    for key, solver in auto_parents(run).items():
        raise UserError(
            f"{key}=auto needs `dora run`, which trains it. Here, set {key} to a finished "
            f"solver={solver} run."
        )
    return assemble(run, World(pick_device(run.device)), run.solver).solver
