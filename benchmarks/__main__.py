"""Times Stillhouse and a baseline alternately. Use a quiet machine. The last line is JSON."""

import argparse
import json
import logging

import torch
from torch._inductor.utils import fresh_cache

from stillhouse.base.devices import pick_device
from stillhouse.engine import onednn

from . import (
    causal_sampling,
    codec,
    distillation,
    engine,
    musicgen,
    packing,
    sparse_attention,
    wan_step,
)
from .measuring import product_peak

BENCHMARKS = {  # each with the ratio that it should reach
    "dmd": (distillation.dmd, 1.5),
    "dmd_simulate": (distillation.dmd_simulate, 1.8),
    "self_forcing": (distillation.self_forcing, 1.4),
    "causal_sampling": (causal_sampling.causal_sampling, 3),
    "codec": (codec.codec, 1.4),
    "musicgen_generate": (musicgen.musicgen_generate, 1.3),
    "engine": (engine.engine, 0.95),
    "lora_memory": (distillation.lora_memory, 2),
    "sparse_attention": (sparse_attention.sparse_attention, 3.5),
    "packing": (packing.packing, 1.5),
}
FULL_SIZE = "wan_1_3b"  # which has no baseline, and needs a GPU


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(BENCHMARKS)}, {FULL_SIZE}")
    parser.add_argument("--device", type=pick_device, default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--no-onednn", action="store_true", help="keep torch's own products")
    options = parser.parse_args()
    on_gpu = options.device.type == "cuda"
    names = options.names or [*BENCHMARKS, *[FULL_SIZE] * on_gpu]
    for name in set(names) - {*BENCHMARKS, FULL_SIZE}:
        parser.error(f"there is no benchmark {name!r}")
    if FULL_SIZE in names and not on_gpu:
        parser.error(f"{FULL_SIZE} needs --device cuda")
    if options.no_onednn:
        onednn.onednn_is_quicker = lambda: False
    torch.set_num_threads(options.threads)
    torch.backends.cuda.matmul.allow_tf32 = True  # for both sides
    logging.getLogger("stillhouse.builders").setLevel(logging.ERROR)  # the data is noise
    peak, ratios = product_peak(options.device), {}
    print(
        f"{options.device}, {options.threads} thread(s): products peak at {peak / 1e9:.0f} GFLOP/s"
    )
    for name in (name for name in names if name != FULL_SIZE):
        benchmark, target = BENCHMARKS[name]
        torch.compiler.reset()
        with fresh_cache():  # so that compiling takes as long as it first does
            result = benchmark()(options.device, options.turns, peak)
        ratios[name] = round(result.median, 3)
        verdict = "" if result.median >= target else ", MISSED"
        print(f"{name}: {result}; the target is {target}x{verdict}", *result.notes, sep="\n    ")
    if FULL_SIZE in names:  # last, since it chooses the process's attention kernel
        torch.compiler.reset()
        (dmd,) = wan_step.measure_cases(["dmd"], options.device, peak, overrides=wan_step.QUICKEST)
        print(f"{FULL_SIZE}, on {torch.cuda.get_device_name(options.device)}: {dmd}")
    print(json.dumps(ratios))


if __name__ == "__main__":
    main()
