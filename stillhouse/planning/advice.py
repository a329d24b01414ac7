"""`stillhouse plan`: a forecast in words, and the settings that would make a run fit."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ..base.errors import UserError
from ..builders.layout import batch_shares, fitted, with_sequence_fitted
from ..config.compose import compose
from .forecast import GB, GPUS_PER_NODE, Forecast, batch_size_of

USABLE = 0.9  # of a GPU's memory; the rest is for CUDA and fragments
_MOST_GPUS = 1024
_SELECTIVE = "activation_checkpointing=selective"


class _IfEnough(list[str]):
    """Settings to suggest only if the run then fits, since stronger ones of their kind follow."""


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
    cfg: Any = with_sequence_fitted(compose(argv), gpus).cfg
    ranks, size = batch_shares(cfg, gpus), batch_size_of(cfg)
    needed = [f"dataset.batch_size={ranks}"] if size < ranks else []
    most = max(size // ranks, 1)
    return needed + ([f"optim.accumulate={most}"] if cfg.optim.accumulate > most else [])


def describe(argv: Sequence[str], gpus: int, memory_gb: float) -> Iterator[str]:
    """Yield a run's plan line by line, since each setting that it tries takes some seconds."""
    if not math.isfinite(memory_gb):
        raise UserError(f"--gpu-memory must be a number of GB, not {memory_gb}.")
    if needed := laid_out(argv, gpus):
        yield f"On {gpus} GPUs it needs {' '.join(needed)}, which this plan assumes."
    fitted(run := compose(argv := [*argv, *needed]), gpus)  # for its refusals
    plan = Forecast(run, gpus, memory_gb)
    if (group := plan.cfg.parallel.sequence) != run.cfg.parallel.sequence:
        yield f"On {gpus} GPU(s), parallel.sequence={run.cfg.parallel.sequence} becomes {group}."
    yield (
        f"solver={plan.cfg.solver} on {gpus} GPU(s) of {memory_gb:g} GB. "
        f"Each {f'group of {group} ' * (group > 1)}takes "
        f"{plan.per_gpu} sample(s) of {plan.meta_setup.sample}, {plan.micro_batch} at a time."
    )
    yield from _parameters(plan)
    yield "\nMemory per GPU"
    for name, value in vars(plan.memory).items():
        note = "  (they do not all peak at once)" if name == "peak" else ""
        yield f"  {name.replace('ema', 'EMA'):<12}{in_bytes(value):>10}{note}"
    yield "\nHost memory per GPU"
    yield from (f"  {name:<12}{in_bytes(value):>10}" for name, value in plan.host.items())
    each, first = map(in_bytes, plan.checkpoint)
    yield f"  {'checkpoint':<12}{each:>10}  (while it is written; {first} more on rank 0)"
    yield f"\nFLOPs per update: {plan.flops:.2e}"
    room = USABLE * memory_gb * GB
    verdict = "It fits in" if plan.memory.peak <= room else "It does not fit in"
    yield f"\n{verdict} the {in_bytes(room)} that are left after {1 - USABLE:.0%} for the rest."
    if plan.memory.peak > room:
        yield "Each of these helps, on top of those before it:"
        yield from _remedies(argv, plan, room)
    elif plan.cfg.activation_checkpointing is True and not plan.is_sparse:
        peak = _with(argv, [_SELECTIVE], plan).memory.peak
        if plan.memory.peak < peak <= room:
            yield f"So does {_SELECTIVE}, which recomputes less: {in_bytes(peak)}."
    yield "This is a prediction. It leaves out the encoders' activations, and validation."


def _parameters(plan: Forecast) -> Iterator[str]:
    yield "\nParameters"
    for name, role in plan.roles.items():
        trained = {0: "frozen", role.parameters: ""}.get(
            role.trained, f"{count(role.trained)} train"
        )
        shards = f"sharded over {plan.shards[name]} GPUs" * (plan.shards[name] > 1)
        notes = ", ".join(filter(None, [trained, shards]))
        yield f"  {name:<14}{count(role.parameters):>10}  {notes}".rstrip()
    for name, each in plan.meta_setup.encoders.items():
        where = "on the host; on the GPU only to read new prompts" if each.on_host else "on the GPU"
        yield f"  {name:<14}{count(each.parameters):>10}  frozen, {in_bytes(each.nbytes)} {where}"


def _with(argv: Sequence[str], settings: Sequence[str], plan: Forecast) -> Forecast:
    return Forecast(compose([*argv, *settings]), plan.gpus, plan.memory_gb, like=plan)


def _remedies(argv: Sequence[str], plan: Forecast, room: float) -> Iterator[str]:
    """Yield the settings that would make a run fit, starting with those that change no result."""
    for candidates in (_harmless, _changing):
        note = "  (changes the result)" * (candidates is _changing)
        for settings in candidates(plan):
            tried = _with(argv, settings, plan)
            if isinstance(settings, _IfEnough) and tried.memory.peak > room:
                continue  # the next setting takes its place
            peaks = zip(plan.peaks, tried.peaks, strict=True)
            if any(old > room and new < max(0.98 * old, room) for old, new in peaks):
                argv, plan = [*argv, *settings], tried
                yield f"  {' '.join(settings)}: {in_bytes(plan.memory.peak)}{note}"
                if plan.memory.peak <= room:
                    yield "Then it fits."
                    return
        if more := _on_more_gpus(argv, plan, room):
            note = f"  (with fsdp.shard_size={more.gpus})"
            yield f"  --gpus {more.gpus}: {in_bytes(more.memory.peak)}{note}"
            yield "Then it fits."
            if candidates is _changing:
                return
            yield f"Or else, on {plan.gpus} GPU(s):"
    yield "  a smaller model, or smaller samples (dataset.latent_frames, .segment_duration)"


def _on_more_gpus(argv: Sequence[str], plan: Forecast, room: float) -> Forecast | None:
    memory = plan.memory
    if not (plan.cfg.fsdp.use and max(memory.activations, memory.encoders) < room):
        return None
    shardable = memory.weights + memory.gradients + memory.optimizer + memory.ema
    gpus = plan.gpus * max(2, math.ceil(shardable / (room - memory.activations)))
    if (gpus := 1 << (gpus - 1).bit_length()) > _MOST_GPUS or plan.cfg.optim.optimizer == "dadam":
        return None
    settings = [*laid_out(argv, gpus), f"fsdp.shard_size={gpus}"]
    more = Forecast(compose([*argv, *settings]), gpus, plan.memory_gb)
    return more if more.memory.peak <= room else None


def _harmless(plan: Forecast) -> Iterator[list[str]]:
    cfg = plan.cfg
    if plan.micro_batch > 1:
        yield [f"optim.accumulate={batch_size_of(cfg) // batch_shares(cfg, plan.gpus)}"]
    if not (cfg.activation_checkpointing or plan.is_sparse):
        yield _IfEnough([_SELECTIVE])
    if cfg.activation_checkpointing is not True:
        yield ["activation_checkpointing=true"]
    if cfg.optim.optimizer != "dadam":
        yield from ([setting] for setting in _sharding(plan))
    yield from _sequence_parallel(plan)
    if plan.memory.ema:
        yield ["optim.ema.device=cpu"]
    if not cfg.offload.activations:
        yield ["offload.activations=true"]
    if not cfg.offload.optimizer and plan.can_offload_optimizers:
        yield ["offload.optimizer=true"]
    if not cfg.offload.frozen and "teacher" in plan.roles:
        yield ["offload.frozen=true"]


def _sequence_parallel(plan: Forecast) -> Iterator[list[str]]:
    """Yield ever larger groups to share each sample, with one sample in each micro-batch."""
    cfg, sizes = plan.cfg, plan.sequence_sizes
    for size in (n for n in sizes if n > cfg.parallel.sequence):
        shares = 1 if cfg.dataset.replicate else plan.gpus // size
        settings = [f"parallel.sequence={size}", f"optim.accumulate={batch_size_of(cfg) // shares}"]
        yield settings if size == sizes[-1] else _IfEnough(settings)


def _changing(plan: Forecast) -> Iterator[list[str]]:
    cfg = plan.cfg
    if any(each.on_host for each in plan.meta_setup.encoders.values()):
        yield ["text_encoder_dtype=bfloat16"]
    if not cfg.autocast:
        yield ["autocast=true"]
    if (sharding := _sharding(plan)) and cfg.optim.optimizer == "dadam":
        yield [*sharding, "optim.optimizer=adamw", "optim.lr=1e-4"]
    whole = hasattr(cfg, "lora") and not (cfg.lora.rank or getattr(cfg.lora, "init", None))
    if whole and (not cfg.is_fresh or hasattr(cfg, "teacher")):
        yield ["lora.rank=32"]


def _sharding(plan: Forecast) -> list[str]:
    """The overrides that would shard a run further. A model too small for LoRA has none."""
    fsdp = plan.cfg.fsdp
    if not hasattr(plan.cfg, "lora") or plan.gpus == 1:
        return []
    narrow = fsdp.shard_size != plan.gpus and (fsdp.shard_size or plan.gpus > GPUS_PER_NODE)
    return ["fsdp.use=true"] * (not fsdp.use) + [f"fsdp.shard_size={plan.gpus}"] * bool(narrow)
