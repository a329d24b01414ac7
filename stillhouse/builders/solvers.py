"""From a run's config to its solver, through the builder that its method has registered."""

import logging
from typing import Any

from ..base.devices import pick_device
from ..base.errors import UserError
from ..config.audio_schema import AudioRun
from ..config.defaults import Node, as_dict
from ..config.denoiser_schema import DenoiserRun
from ..config.literals import literal
from ..config.schema import RunConfig
from ..config.solvers import SOLVERS, auto_parents, check_config
from ..config.speech_schema import TTSRun
from ..engine.solver import Solver
from ..engine.world import World
from .audio.context import AudioContext
from .audio.tts import SpeechContext
from .context import STARTS, BuildContext, Pins, TrainingSetup
from .denoiser_context import DenoiserContext
from .kernels import set_up_kernels, set_up_noise, warn_of_unused_kernels
from .layout import sequence_size

logger = logging.getLogger(__name__)

_CONTEXTS: dict[type, type[BuildContext[Any]]] = {
    DenoiserRun: DenoiserContext,
    AudioRun: AudioContext,
    TTSRun: SpeechContext,
}


def context_of(cfg: RunConfig) -> type[BuildContext[Any]]:
    """The kind of build context that goes with the schema which `cfg` extends."""
    return next(_CONTEXTS[schema] for schema in type(cfg).__mro__ if schema in _CONTEXTS)


def assemble(cfg: RunConfig, world: World, name: str, pins: Pins = None) -> TrainingSetup:
    set_up_kernels(cfg, world.device)
    setup = SOLVERS[cfg.solver].build(cfg, ctx := context_of(cfg)(cfg, world, name, pins))
    if not isinstance(setup, TrainingSetup):
        raise UserError(f"The builder of solver={cfg.solver} must return ctx.assemble(...).")
    set_up_noise(cfg, setup.solver)
    warn_of_unused_kernels(cfg, setup.solver)
    if not (setup.card.lora or cfg.execute_only):
        _warn_of_merged_adapters(ctx)
    return setup


def _warn_of_merged_adapters(ctx: BuildContext[Any]) -> None:
    """Warn if a run that trains a whole model starts from one that trained adapters."""
    for key in STARTS:
        if (start := ctx.named.get(key)) and (lora := start.card.lora):
            logger.warning(
                "%s=%s is a LoRA model, and this run is a full fine-tune: it merges the adapters "
                "and trains every weight. Add lora.rank=%d lora.alpha=%g to train new adapters on "
                "top, or extend that run with its own overrides and resume_from.",
                *(key, start.reference, lora.rank, lora.alpha),
            )


def get_solver(cfg: Node) -> Solver:
    """Build the solver that `cfg` describes, for one process. It trains no `auto` parent."""
    run = check_config(
        {key: literal(value) for key, value in as_dict(cfg).items() if key != "dora"}
    )
    for key, solver in auto_parents(run).items():
        raise UserError(
            f"{key}=auto needs `dora run`, which trains it. Here, set {key} to a finished "
            f"solver={solver} run."
        )
    sequence_size(run, 1, given=True)
    return assemble(run, World(pick_device(run.device)), run.solver).solver
