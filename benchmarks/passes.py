"""Prints the FLOPs of each kind of pass in the benchmarks of DMD2 and Self-Forcing, as a table."""

import logging
from collections import Counter

import torch

from stillhouse.base.rng import CPU

from . import distillation
from .comparison import advance
from .measuring import FlopCount
from .solvers import built, steps_of

UPDATES = 20
TEXT_LAYERS = ("text_embedder", "attn2.to_k", "attn2.to_v")


def flops_by_pass(argv, updates=UPDATES):
    """The mean FLOPs in an update, by kind of pass."""
    parts, count, found = built(argv, CPU)[1], FlopCount(), Counter()

    def watch(module, name_of):
        def add(sign, kwargs):
            found[name_of(kwargs)] += sign * count.total

        module.register_forward_pre_hook(lambda _, __, own: add(-1, own), with_kwargs=True)
        module.register_forward_hook(lambda _, __, own, ___: add(1, own), with_kwargs=True)

    def kind(kwargs):
        plain = "with gradients" if torch.is_grad_enabled() else "without"
        return "filling the cache" if kwargs.get("commit") else plain

    roles = {role: each.module for role, each in parts.solver.learners.items()}
    for role, model in (roles | {"teacher": parts.solver.teacher}).items():
        watch(model, lambda kwargs, role=role: f"{role}, {kind(kwargs)}")
        for name, layer in model.named_modules():
            if name.endswith(TEXT_LAYERS):
                watch(layer, lambda _, role=role: f"of which the {role}'s text")
    with count:
        advance(steps_of(parts, CPU), updates)
    forward = {name: flops for name, flops in sorted(found.items()) if "text" not in name}
    totals = {"backward": count.total - sum(forward.values()), "all": count.total}
    return {name: flops / updates for name, flops in (forward | totals | dict(found)).items()}


def main():
    logging.disable(logging.WARNING)
    names = ("dmd", "dmd_simulate", "self_forcing")
    columns = [flops_by_pass(getattr(distillation, name)().eager.args[0]) for name in names]
    print(f"| MFLOP an update | {' | '.join(f'`{name}`' for name in names)} |\n|---|---|---|---|")
    for row in columns[-1]:
        cells = (f"{column.get(row, 0) / 1e6:,.0f}" for column in columns)
        print(f"| {row.capitalize()} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
