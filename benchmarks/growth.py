"""How cost grows with the data, the tokens, the shards and the number of runs."""

import argparse
import contextlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import torch.multiprocessing
from playwright.sync_api import sync_playwright

from stillhouse.base.rng import CPU
from stillhouse.builders.solvers import assemble
from stillhouse.cli.report import write_report
from stillhouse.config.compose import compose
from stillhouse.engine.world import World
from stillhouse.planning.forecast import Forecast

from .comparison import advance
from .corpora import LOADERS
from .measuring import peak_bytes, seconds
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
        turns = [[seconds(loop.__next__, CPU) for loop in loops] for _ in range(6)][1:]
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


def _short_run(scratch):
    command = [sys.executable, "-m", "dora", "-P", "stillhouse", "run", "dset=debug"]
    own = os.environ | {"STILLHOUSE_DIR": str(scratch)}
    subprocess.run(command, env=own, check=True, capture_output=True)
    (run,) = scratch.glob("xps/*")
    return run


def _long_runs(scratch, count):
    """Make `count` copies of a short run, each with 100,000 logged updates."""
    first = _short_run(scratch)
    rows = enumerate(torch.rand(100_000, 3).tolist(), start=1)
    lines = (json.dumps({"step": n, "loss": a, "grad_norm": b, "lr": c}) for n, (a, b, c) in rows)
    (first / "metrics.jsonl").write_text("\n".join(lines))
    return [shutil.copytree(first, f"{scratch}/{n}", copy_function=os.link) for n in range(count)]


def reports():
    print("| Runs in a report | Written in | Size | Opens in |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        runs, path = _long_runs(Path(scratch), 100), Path(scratch) / "page.html"
        for count in (10, 100):
            with contextlib.redirect_stdout(None):
                written_s = seconds(partial(write_report, runs[:count], None, path), CPU)
            tab = browser.new_page()
            opened_s = seconds(lambda: (tab.goto(path.as_uri()), tab.screenshot()), CPU)  # noqa: B023
            size_mb = path.stat().st_size / 1e6
            print(f"| {count} | {written_s:.0f} s | {size_mb:.1f} MB | {opened_s:.1f} s |")


def listing():
    print("| Runs | `stillhouse runs --sort fd` takes |\n|---|---|")
    command = [Path(sys.executable).with_name("stillhouse"), "runs", "--sort", "fd"]
    with tempfile.TemporaryDirectory() as scratch:
        first, own = _short_run(Path(scratch)), os.environ | {"STILLHOUSE_DIR": scratch}
        for made, count in ((1, 1000), (1000, 10_000)):
            for n in range(made, count):
                shutil.copytree(first, first.with_name(f"{n:08x}"), copy_function=os.link)
            call = partial(subprocess.run, command, env=own, check=True, capture_output=True)
            took_s = statistics.median(seconds(call, CPU) for _ in range(5))
            print(f"| {count:,} | {took_s:.2f} s |")


if __name__ == "__main__":
    tables = {each.__name__: each for each in (loaders, attention, shards, reports, listing)}
    parser = argparse.ArgumentParser("python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--only", choices=tables)
    only = parser.parse_args().only
    torch.set_num_threads(1)
    for table in [tables[only]] if only else tables.values():
        table()
        print(flush=True)
