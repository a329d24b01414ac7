"""`stillhouse plan`: a forecast in words, and the settings that would make a run fit."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ..base.errors import UserError
from ..config.compose import compose
from .forecast import Forecast, batch_size_of

GB = 1e9
USABLE = 0.9  # of a GPU's memory; the rest is for CUDA, fragments and the encoders
_MOST_GPUS = 1024


def count(number: float) -> str:
    """Format a count briefly, such as 14.3B."""
    for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "K")):
        if number >= 0.99995 * size:
            return f"{number / size:.1f}{letter}"
    return f"{number:.0f}"


def in_bytes(number: float) -> str:
    return f"{number / GB:.1f} GB" if number >= GB else f"{number / 1e6:.1f} MB"


def laid_out(argv: Sequence[str], gpus: int) -> list[str]:
    """The overrides without which some micro-batch of these GPUs would be empty."""
    cfg: Any = compose(argv).cfg
    ranks, size = 1 if cfg.dataset.replicate else gpus, batch_size_of(cfg)
    needed = [f"dataset.batch_size={ranks}"] if size < ranks else []
    most = max(size // ranks, 1)
    return needed + ([f"optim.accumulate={most}"] if cfg.optim.accumulate > most else [])


def describe(argv: Sequence[str], gpus: int, memory_gb: float) -> Iterator[str]:
    """Yield a run's plan line by line, since each setting that it tries takes some seconds."""
    if not math.isfinite(memory_gb):
        raise UserError(f"--gpu-memory must be a number of GB, not {memory_gb}.")
    if needed := laid_out(argv, gpus):
        yield f"On {gpus} GPUs it needs {' '.join(needed)}, which this plan assumes."
    plan = Forecast(compose(argv := [*argv, *needed]), gpus)
    yield (
        f"solver={plan.cfg.solver} on {gpus} GPU(s) of {memory_gb:g} GB. Each takes "
        f"{plan.per_gpu} sample(s) of {plan.meta_setup.sample}, {plan.micro_batch} at a time."
    )
    yield "\nParameters"
    for name, role in plan.roles.items():
        trained = {0: "frozen", role.parameters: ""}.get(
            role.trained, f"{count(role.trained)} train"
        )
        yield f"  {name:<12}{count(role.parameters):>10}  {trained}".rstrip()
    yield "\nMemory per GPU"
    for name, value in vars(plan.memory).items():
        note = "  (they do not all peak at once)" if name == "peak" else ""
        yield f"  {name.replace('ema', 'EMA'):<12}{in_bytes(value):>10}{note}"
    yield f"\nFLOPs per update: {plan.flops:.2e}"
    room = USABLE * memory_gb * GB
    verdict = "It fits in" if plan.memory.peak <= room else "It does not fit in"
    yield f"\n{verdict} the {in_bytes(room)} that are left after {1 - USABLE:.0%} for the rest."
    if plan.memory.peak > room:
        yield "Each of these helps, on top of those before it:"
        yield from _remedies(argv, plan, room)
    yield "This is a prediction. It leaves out text encoders, VAEs and validation."


def _remedies(argv: Sequence[str], plan: Forecast, room: float) -> Iterator[str]:
    """Yield the settings that would make a run fit, starting with those that change no result."""
    for candidates in (_harmless, _changing):
        note = "  (changes the result)" * (candidates is _changing)
        for settings in candidates(plan):
            tried = Forecast(compose([*argv, *settings]), plan.gpus)
            if tried.memory.peak < 0.98 * plan.memory.peak:
                argv, plan = [*argv, *settings], tried
                yield f"  {' '.join(settings)}: {in_bytes(plan.memory.peak)}{note}"
                if plan.memory.peak <= room:
                    yield "Then it fits."
                    return
        if more := _on_more_gpus(argv, plan, room):
            yield f"  --gpus {more.gpus}: {in_bytes(more.memory.peak)}"
            yield "Then it fits."
            if candidates is _changing:
                return
            yield f"Or else, on {plan.gpus} GPU(s):"
    yield "  a smaller model, or smaller samples (dataset.latent_frames, .segment_duration)"


def _on_more_gpus(argv: Sequence[str], plan: Forecast, room: float) -> Forecast | None:
    memory = plan.memory
    if not (plan.shards == plan.gpus and plan.cfg.fsdp.use and memory.activations < room):
        return None
    shardable = memory.weights + memory.gradients + memory.optimizer + memory.ema
    gpus = plan.gpus * max(2, math.ceil(shardable / (room - memory.activations)))
    if (gpus := 1 << (gpus - 1).bit_length()) > _MOST_GPUS or plan.cfg.optim.optimizer == "dadam":
        return None
    more = Forecast(compose([*argv, *laid_out(argv, gpus)]), gpus)
    return more if more.memory.peak <= room else None


def _harmless(plan: Forecast) -> Iterator[list[str]]:
    cfg = plan.cfg
    if plan.micro_batch > 1:
        ranks = 1 if cfg.dataset.replicate else plan.gpus
        yield [f"optim.accumulate={batch_size_of(cfg) // ranks}"]
    if not cfg.activation_checkpointing:
        yield ["activation_checkpointing=true"]
    if (sharding := _sharding(plan)) and cfg.optim.optimizer != "dadam":
        yield sharding
    if plan.memory.ema:
        yield ["optim.ema.device=cpu"]


def _changing(plan: Forecast) -> Iterator[list[str]]:
    cfg = plan.cfg
    if not cfg.autocast:
        yield ["autocast=true"]
    if (sharding := _sharding(plan)) and cfg.optim.optimizer == "dadam":
        yield [*sharding, "optim.optimizer=adamw", "optim.lr=1e-4"]
    if hasattr(cfg, "lora") and not cfg.lora.rank and (not cfg.is_fresh or hasattr(cfg, "teacher")):
        yield ["lora.rank=32"]


def _sharding(plan: Forecast) -> list[str]:
    """The overrides that would shard a run further. A model too small for LoRA has none."""
    if not hasattr(plan.cfg, "lora") or plan.shards == plan.gpus:
        return []
    return ["fsdp.use=true", *["fsdp.shard_size=null"] * bool(plan.cfg.fsdp.shard_size)]
