"""Times the DMD2 step against a textbook PyTorch loop, taking turns. Use a quiet machine.

Both sides train the same network on the same batch size, with AdamW, clipping and an EMA.
"""

import argparse
import copy
import itertools
import statistics
import time

import torch
import torch.nn.functional as F

from stillhouse.base.rng import Rng
from stillhouse.builders.compose import compose
from stillhouse.builders.solvers import assemble
from stillhouse.engine.world import World

CASES = {
    "1 step, interval 1": ["dmd.interval=1", "dmd.guidance=1"],
    "3 steps, interval 5, guidance 2": [
        *("dmd.steps=[1000,750,500]", "dmd.interval=5", "dmd.guidance=2"),
    ],
}
UPDATES_PER_TURN = 30


def built(argv, device):
    """Its teacher has fresh weights, which cost what trained ones do."""
    cfg = compose(
        ["solver=dmd", "schedule.lr_scheduler=null", "dmd.last_step_only=false", *argv]
    ).cfg
    return cfg, assemble(cfg, World(device), "benchmark")


def ours(argv, device):
    _, parts = built(argv, device)
    for step in itertools.count():
        yield parts.solver.step(parts.data, Rng(0, step, device=device))


def textbook(argv, device):
    """DMD2 as it is usually written: each loss rolls out for itself, and each is read back."""
    cfg, parts = built(argv, device)
    teacher, size, sigmas = parts.solver.teacher, cfg.dataset.batch_size, cfg.dmd.sigmas
    student, critic = (copy.deepcopy(teacher).requires_grad_().train() for _ in range(2))
    average = torch.optim.swa_utils.AveragedModel(
        student, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(cfg.optim.ema.decay)
    )
    optimizers = {
        model: torch.optim.AdamW(model.parameters(), cfg.optim.lr, cfg.optim.adam.betas)
        for model in (student, critic)
    }
    labels = parts.datasets["train"].labels.to(device)

    def generate(cond):
        k = int(torch.randint(len(sigmas), ()))
        x = torch.randn(size, *teacher.shape, device=device)
        for i, sigma in enumerate(sigmas[: k + 1]):
            with torch.set_grad_enabled(torch.is_grad_enabled() and i == k):
                x = x - sigma * student(x, torch.full((size,), sigma, device=device), cond)
            if i < k:
                x = (1 - sigmas[i + 1]) * x + sigmas[i + 1] * torch.randn_like(x)
        return x

    def noised(x):
        s, noise = torch.rand(size, 1, 1, 1, device=device).clamp(0.02, 0.98), torch.randn_like(x)
        return (1 - s) * x + s * noise, s, noise

    def descend(model, loss):
        optimizers[model].zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizers[model].step()
        return loss.item()

    for step in itertools.count():
        cond = labels[torch.randint(len(labels), (size,), device=device)]
        if step % cfg.dmd.interval == 0:
            x = generate(cond)
            with torch.no_grad():
                y, s, _ = noised(x)
                v = teacher(y, s.flatten(), cond)
                if cfg.dmd.guidance != 1:
                    free = teacher(y, s.flatten(), teacher.unconditional(cond))
                    v = free + cfg.dmd.guidance * (v - free)
                real, fake = y - s * v, y - s * critic(y, s.flatten(), cond)
                target = x - (fake - real) / (x - real).abs().mean((1, 2, 3), keepdim=True)
            descend(student, 0.5 * F.mse_loss(x, target))
            average.update_parameters(student)
        with torch.no_grad():
            x = generate(cond)
        y, s, noise = noised(x)
        yield descend(critic, F.mse_loss(critic(y, s.flatten(), cond), noise - x))


def turn_s(loop, device):
    began = time.perf_counter()
    for _ in range(UPDATES_PER_TURN):
        next(loop)
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--eager", action="store_true", help="leave compile=true out")
    parser.add_argument("overrides", nargs="*", help="such as model=dit/small")
    options = parser.parse_args()
    device = options.device
    for name, argv in CASES.items():
        argv = argv + options.overrides
        loops = {"textbook": textbook(argv, device), "eager": ours(argv, device)}
        if not options.eager:
            loops["compiled"] = ours([*argv, "compile=true"], device)
        first = {side: turn_s(loop, device) for side, loop in loops.items()}
        turns = [
            {side: turn_s(loop, device) for side, loop in loops.items()}
            for _ in range(options.turns)
        ]
        for side in list(loops)[1:]:
            ratios = [turn["textbook"] / turn[side] for turn in turns]
            print(
                f"{name}, {side}: {statistics.median(ratios):.2f}x the textbook loop "
                f"({min(ratios):.2f} to {max(ratios):.2f}); "
                f"warm-up {first[side] - turns[0][side]:.0f} s"
            )


if __name__ == "__main__":
    main()
