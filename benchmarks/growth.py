"""How cost grows: loaders with the data, attention with the tokens, and memory with the shards."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing

from stillhouse.base.rng import CPU
from stillhouse.builders.compose import compose
from stillhouse.builders.solvers import assemble
from stillhouse.engine.world import World
from stillhouse.planning.forecast import Forecast

from .corpora import LOADERS
from .measuring import peak_bytes, seconds
from .race import advance
from .solvers import random_wan, steps_of
from .sparse_attention import passes

_FEW, _BATCHES = 1000, 30


def loaders():
    print(f"| Loader | First batch of {_FEW:,} | Of {10 * _FEW:,} | Later ones | At ten times |")
    print("|---|---|---|---|---|")
    for write in LOADERS:
        with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
            opens = write(Path(few), _FEW), write(Path(many), 10 * _FEW)
            turns = [[_reading_s(each) for each in opens] for _ in range(4)][1:]
        (a, b), (c, d) = (1000 * torch.tensor(turns).median(dim=0).values).tolist()
        print(f"| {write.__name__} | {a:.0f} ms | {c:.0f} ms | {b:.1f} ms | {d / b:.2f}x |")


def _reading_s(open_stream):
    streams = []
    first_s = seconds(lambda: streams.append(own := open_stream()) or next(own), CPU)
    return first_s, seconds(lambda: advance(streams[0], _BATCHES), CPU) / _BATCHES


def attention():
    print("| Attention | 2,048 tokens | 20,480 tokens |\n|---|---|---|")
    for name, sparsity in (("Dense", None), ("Sparsity 0.8", 0.8), ("Sparsity 0.9", 0.9)):
        loops = [passes((frames, 16, 32), sparsity, CPU) for frames in (4, 40)]
        turns = [[seconds(loop.__next__, CPU) for loop in loops] for _ in range(3)]
        few, many = map(statistics.median, zip(*turns, strict=True))
        print(f"| {name} | {1000 * few:.0f} ms | {many / few:.0f}x |")


def _rank(rank, size, argv, rendezvous, peaks):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{rendezvous}", world_size=size, rank=rank)
    world = World(CPU, rank, size, dist.group.WORLD)

    def work():
        advance(steps_of(assemble(compose(argv).cfg, world, "benchmark"), CPU), 2)

    peaks[rank] = peak_bytes(work, CPU)
    dist.destroy_process_group()


def shards():
    card = random_wan(heads=8, head_width=64, depth=12, ffn=2048)
    print("| Shards | Peak of a rank | `stillhouse plan` |\n|---|---|---|")
    for size in (1, 2, 4):
        argv = [
            f"continue_from={card}",
            "dset=dummy",
            "fsdp.use=true",
            f"dataset.batch_size={size}",
        ]
        with tempfile.TemporaryDirectory() as scratch:
            peaks = torch.zeros(size, dtype=torch.float64).share_memory_()
            torch.multiprocessing.spawn(_rank, (size, argv, f"{scratch}/ranks", peaks), size)
        foretold = Forecast(compose(argv), size).memory.peak
        print(f"| {size} | {peaks.max() / 1e6:.0f} MB | {foretold / 1e6:.0f} MB |")


if __name__ == "__main__":
    tables = {each.__name__: each for each in (loaders, attention, shards)}
    parser = argparse.ArgumentParser("python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--only", choices=tables)
    only = parser.parse_args().only
    torch.set_num_threads(1)
    for table in [tables[only]] if only else tables.values():
        table()
        print(flush=True)
