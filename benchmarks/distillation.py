"""DMD2 and Self-Forcing, against an eager loop on diffusers' Wan."""

import itertools
from functools import partial

import torch
import torch.nn.functional as F
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from stillhouse.base.rng import Rng

from .comparison import Comparison, Result, advance
from .measuring import peak_bytes
from .solvers import autocast, built, random_wan, training
from .stock_wan import Stock, StockCausal

INTERVAL, CHUNK = 5, 2
COMMON = ["dset=dummy", "dataset.batch_size=2", f"dmd.interval={INTERVAL}", "dmd.guidance=4.5"]


def jump(student, x, sigma, text):
    return x - sigma * student(x, sigma, text)


def noised(x, sigma):
    return (1 - sigma) * x + sigma * torch.randn_like(x)


def from_data(student, batch, sigmas, k):
    return jump(student, noised(batch.x, sigmas[k]), sigmas[k], batch.cond["text"])


def simulated(student, batch, sigmas, k):
    """Simulate the student's whole trajectory, then denoise the input of step `k`."""
    inputs = [torch.randn_like(batch.x)]
    with torch.no_grad():
        for sigma, following in itertools.pairwise(sigmas):
            inputs.append(noised(jump(student, inputs[-1], sigma, batch.cond["text"]), following))
    return jump(student, inputs[k], sigmas[k], batch.cond["text"])


def self_forced(student, batch, sigmas, k):
    student.restart()
    video = []
    for x in torch.randn_like(batch.x).split(CHUNK, dim=2):
        if video:
            student.commit(video[-1], batch.cond["text"])
        with torch.no_grad():
            for sigma, following in itertools.pairwise(sigmas[: k + 1]):
                x = noised(jump(student, x, sigma, batch.cond["text"]), following)
        video.append(jump(student, x, sigmas[k], batch.cond["text"]))
    return torch.cat(video, dim=2)


def eager_loop(argv, rollout, device):
    """Run the baseline's training loop on our own batches.

    It has fused AdamW, clipping, an EMA, and guidance in one pass.
    """
    cfg, parts = built(argv, device)
    data, null = parts.data, parts.data.examples.embedded(None).to(device)["text"][0]
    del parts
    student = (StockCausal if rollout is self_forced else Stock)(cfg.teacher).to(device)
    critic, teacher = Stock(cfg.teacher).to(device), Stock(cfg.teacher).to(device)
    average = AveragedModel(student, multi_avg_fn=get_ema_multi_avg_fn(cfg.optim.ema.decay))
    optimizers = {m: torch.optim.AdamW(m.parameters(), 1e-5, fused=True) for m in (student, critic)}

    def sample(batch):
        """Roll out to the step that our solver draws, so that both sides do the same work."""
        k = Rng(0, "train", step + 1, "student").shared_index(len(cfg.dmd.sigmas))
        return rollout(student, batch, cfg.dmd.sigmas, k)

    def levels(x):
        sigma = torch.rand(len(x), device=device).clamp(0.02, 0.98)
        return sigma, sigma.view(-1, 1, 1, 1, 1)

    def student_loss(batch):
        x, text = sample(batch), batch.cond["text"]
        with torch.no_grad():
            sigma, s = levels(x)
            y, texts = noised(x, s), torch.cat([text, null.expand_as(text)])
            given, free = teacher(torch.cat([y, y]), sigma.repeat(2), texts).chunk(2)
            real, fake = y - s * free.lerp(given, cfg.dmd.guidance), y - s * critic(y, sigma, text)
            target = x - (fake - real) / (x - real).abs().mean((1, 2, 3, 4), keepdim=True)
        return 0.5 * F.mse_loss(x, target)

    def critic_loss(batch):
        with torch.no_grad():
            x = sample(batch)
        (sigma, s), noise = levels(x), torch.randn_like(x)
        return F.mse_loss(critic((1 - s) * x + s * noise, sigma, batch.cond["text"]), noise - x)

    def descend(model, loss_of, batch):
        with autocast(device):
            loss = loss_of(batch)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizers[model].step()
        optimizers[model].zero_grad()
        return loss

    for step, (batch,) in enumerate(data):
        if step % INTERVAL == 0:
            descend(student, student_loss, batch)
            average.update_parameters(student)
        yield descend(critic, critic_loss, batch)


def _race(rollout, *own, steps):
    argv = [*own, *COMMON]
    ours = partial(training, [*argv, "compile=true"])
    baseline, eager = partial(eager_loop, argv, rollout), partial(training, argv)
    return Comparison(baseline, ours, steps, warm_up=3 * INTERVAL + 1, eager=eager)


def dmd():
    own = ["dmd.rollout=data_latent", "dmd.steps=[1000,757,522]"]
    return _race(from_data, "solver=dmd", f"teacher={random_wan()}", *own, steps=2 * INTERVAL)


def dmd_simulate():
    own = ["dmd.rollout=simulate", "dmd.steps=[1000,750,500,250]"]
    return _race(simulated, "solver=dmd", f"teacher={random_wan()}", *own, steps=2 * INTERVAL)


def self_forcing():
    own = [f"teacher={random_wan(size=(6, 16, 16))}", "student=null", f"causal.chunk_size={CHUNK}"]
    return _race(self_forced, "solver=self_forcing", *own, steps=2 * INTERVAL)


def lora_memory():
    """Compare the peak memory of our DMD2 with and without LoRA, all else being equal."""

    def measure(device, turns, peak):
        card = random_wan(heads=12, head_width=64, depth=10, ffn=3072)
        argv = ["solver=dmd", f"teacher={card}", *COMMON, "dmd.interval=1", "dataset.batch_size=1"]
        whole, adapted = (
            peak_bytes(lambda: advance(training([*argv, *own], device), 2), device)  # noqa: B023
            for own in ([], ["lora.rank=32"])
        )
        notes = [f"baseline: peak {whole / 1e6:.0f} MB", f"ours: peak {adapted / 1e6:.0f} MB"]
        return Result([whole / adapted], notes)

    return measure
