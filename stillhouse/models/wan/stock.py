"""diffusers' WanPipeline: a tiny one, and the scheduler and call that sample as a card does.

That pipeline takes a count of steps, and no list. But a scheduler's shift and terminal stretch
bend an even grid in the same way as our shift does, so the two can be set to give our levels.
"""

import string
from typing import Any

from ...base.extras import need
from ..diffusers_family import StockSampling

TEXT_LENGTH = 512  # the tokens that the releases read
_SHIFTS = (0.01, 30.0)  # within these, a larger one bends the scheduler's grid more
_TOLERANCE = 1e-5


def toy_pipeline() -> Any:
    diffusers, transformers = need("diffusers"), need("transformers")
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, *string.digits, *",.!?"]
    tokenizer = transformers.T5Tokenizer(vocab=[(piece, -1.0) for piece in pieces], extra_ids=0)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    return diffusers.WanPipeline(
        tokenizer=tokenizer,
        text_encoder=transformers.UMT5EncoderModel(
            transformers.UMT5Config(vocab_size=len(tokenizer), **sizes)
        ),
        vae=diffusers.AutoencoderKLWan(base_dim=3, dim_mult=[1, 1, 1, 1], num_res_blocks=1),
        transformer=diffusers.WanTransformer3DModel(
            num_layers=2,
            num_attention_heads=2,
            attention_head_dim=12,
            text_dim=32,
            freq_dim=32,
            ffn_dim=32,
        ),
        scheduler=diffusers.UniPCMultistepScheduler(
            prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0
        ),
    )


def scheduler_for(sampling: StockSampling) -> tuple[Any, bool]:
    """A scheduler, and whether a count of steps gives the card's levels. Else it takes a list."""
    kind = need("diffusers").FlowMatchEulerDiscreteScheduler
    levels, stochastic = sampling.levels, sampling.stochastic

    def tried(shift: float) -> tuple[Any, list[float]]:
        terminal = levels[-1] if len(levels) > 1 else None
        scheduler = kind(shift=shift, shift_terminal=terminal, stochastic_sampling=stochastic)
        scheduler.set_timesteps(len(levels))
        return scheduler, scheduler.sigmas[:-1].tolist()

    (low, high), middle = _SHIFTS, len(levels) // 2
    for _ in range(40 if len(levels) > 2 else 0):
        shift = (low * high) ** 0.5
        low, high = (shift, high) if tried(shift)[1][middle] < levels[middle] else (low, shift)
    scheduler, found = tried(low if len(levels) > 2 else 1.0)
    if all(abs(a - b) < _TOLERANCE for a, b in zip(found, levels, strict=True)):
        return scheduler, True
    return kind(stochastic_sampling=stochastic), False


def call_for(sampling: StockSampling, text_length: int) -> tuple[list[str], list[str]]:
    """The lines before the pipeline's call, and its arguments."""
    before = []
    if sampling.scheduler is None and not scheduler_for(sampling)[1]:
        before = [
            "set_timesteps = pipe.scheduler.set_timesteps  # this pipeline takes no list",
            "pipe.scheduler.set_timesteps = lambda _, device: set_timesteps(",
            f"    sigmas={[round(level, 8) for level in sampling.levels]}, device=device",
            ")",
        ]
    names = ("num_frames", "height", "width", "num_inference_steps", "guidance_scale")
    values = (*sampling.size, sampling.steps, sampling.guidance)
    call = ['["a red apple"]', *(f"{n}={v}" for n, v in zip(names, values, strict=True))]
    if sampling.negative_prompt and sampling.guidance != 1:
        call.append(f"negative_prompt=[{sampling.negative_prompt!r}]")
    if text_length != TEXT_LENGTH:
        call.append(f"max_sequence_length={text_length}")
    return before, call
