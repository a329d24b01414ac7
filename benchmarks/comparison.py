"""Times our implementation and a baseline in alternating rounds."""

import statistics
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

import torch

from stillhouse.base.rng import CPU

from .measuring import flops, peak_bytes, seconds, share_in_products

Side = Callable[[torch.device], Iterator]  # builds all it needs, then does a step at each `next`


@dataclass(frozen=True)
class Result:
    ratios: list[float]  # above 1, ours is better
    notes: list[str]

    @property
    def median(self):
        return statistics.median(self.ratios)

    def __str__(self):
        return f"{self.median:.2f}x ({min(self.ratios):.2f} to {max(self.ratios):.2f})"


def advance(loop, steps):
    deque(islice(loop, steps), maxlen=0)


@dataclass(frozen=True)
class Comparison:
    baseline: Side
    ours: Side
    steps: int = 1  # in a turn
    warm_up: int = 1  # steps, enough to meet every shape
    eager: Side | None = None  # if ours is compiled
    others: Mapping[str, Side] = field(default_factory=dict)  # more to compare ours with

    def __call__(self, device, turns, peak):
        sides = {"baseline": self.baseline, "ours": self.ours, "ours, eager": self.eager}
        loops = {name: side(device) for name, side in (sides | self.others).items() if side}

        def step_s(name, steps):
            return seconds(lambda: advance(loops[name], steps), device) / steps

        warming_s = {name: step_s(name, self.warm_up) * self.warm_up for name in loops}
        took_s = {name: [] for name in loops}
        for turn in range(turns):
            for name in reversed(loops) if turn % 2 else loops:
                took_s[name].append(step_s(name, self.steps))
        usual_s = {name: statistics.median(own) for name, own in took_s.items()}

        def ratios(name, other="baseline"):
            return [a / b for a, b in zip(took_s[other], took_s[name], strict=True)]

        notes = [f"against {name}: {Result(ratios('ours', name), [])}" for name in self.others]
        counts = {name: self._flops(sides[name]) for name in ("baseline", "ours")}
        for name, work in counts.items():
            memory = peak_bytes(lambda: advance(sides[name](device), self.steps + 1), device)  # noqa: B023
            notes.append(
                f"{name}: {1000 * usual_s[name]:.4g} ms and {work / 1e9:.4g} GFLOP a step, "
                f"peak {memory / 1e6:.0f} MB, "
                f"{work / usual_s[name] / peak:.0%} of the matrix-product peak"
            )
        notes.append(f"FLOPs: the baseline does {counts['baseline'] / counts['ours']:.2f}x ours")
        if self.eager and device.type == "cpu":
            share = share_in_products(lambda: advance(loops["ours"], self.steps))
            ratio = statistics.median(ratios("ours"))
            notes.append(
                f"bound: products and attention take {share:.0%} of our step, so if all else "
                f"were free, the ratio would be {ratio:.2f} / {share:.2f} = {ratio / share:.2f}x"
            )
        if self.eager:
            compiling_s = max(warming_s["ours"] - warming_s["ours, eager"], 0)
            saved_s = usual_s["ours, eager"] - usual_s["ours"]
            repaid = f"repaid in {compiling_s / saved_s:.0f} steps" if saved_s > 0 else "not repaid"
            notes.append(f"uncompiled: {Result(ratios('ours, eager'), [])}")
            notes.append(f"compiling: {compiling_s:.0f} s, {repaid}")
        return Result(ratios("ours"), notes)

    def _flops(self, side):
        """Count a step's FLOPs, on the CPU: a GPU's FlexAttention does not show what it skips."""
        with torch.compiler.set_stance("force_eager"):
            next(loop := side(CPU))
        return flops(lambda: advance(loop, self.steps)) / self.steps
