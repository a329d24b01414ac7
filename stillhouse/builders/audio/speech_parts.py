"""The parts of `solver=tts`, for a training loop of one's own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch.distributed as dist

from ...base.devices import pick_device
from ...base.errors import UserError
from ...config.defaults import Node, as_dict
from ...config.literals import literal
from ...config.schema import CODEC
from ...config.solvers import check_config
from ...config.speech_schema import TTSRun
from ...engine.world import World
from ...pipelines.packs import SpeechBatch, collate
from .tts import USUAL_TOKENS, SpeechContext


def build_model_and_tokenizer(cfg: Node) -> tuple[Any, Any]:
    """Build the TTS model, unsharded on `device`, and its tokenizer.

    They come from `model.backbone` or `continue_from`.
    Where nothing names a codec or its size, the tokens are OmniVoice's: 8 codebooks of 1,024.
    """
    ctx = _context(cfg, shared=False)
    return ctx.large_network(ctx.source, ctx.cfg.lora)[0], ctx.tokenizer


def build_dataloaders(cfg: Node, tokenizer: Any) -> tuple[Iterator[Any], list[SpeechBatch] | None]:
    """This rank's endless training batches, and all those of dev, if there is one."""
    ctx = _context(cfg, shared=True)
    if ctx.frozen and not ctx.frozen.saved:
        raise UserError(f"{CODEC}=auto needs `dora run`, which trains it. Here, name a codec.")
    ctx.tokenizer = tokenizer
    device = ctx.world.device
    dev = [collate(ctx.config, device, 0, [pack], range(1)) for pack in ctx.dev_packs()]
    return (batch for batches in ctx.packed_stream() for batch in batches), dev or None


def _context(cfg: Node, shared: bool) -> SpeechContext:
    given = {key: literal(value) for key, value in as_dict(cfg).items() if key != "dora"}
    run = check_config(given | {"solver": "tts"})
    assert isinstance(run, TTSRun)
    ranks = (dist.get_rank(), dist.get_world_size()) if shared and dist.is_initialized() else (0, 1)
    ctx = SpeechContext(run, World(pick_device(run.device), *ranks), run.solver)
    if not (ctx.has_codec or ctx.begun) and run.datasource.kind == "speech":
        ctx.cfg = replace(run, n_q=run.n_q or USUAL_TOKENS[0], card=run.card or USUAL_TOKENS[1])
    return ctx
