"""A step of the 24 kHz SEANet with EnCodec's adversary and balancer.

The baseline is transformers' encoder and decoder with torch's own layers for the adversary. It
computes each loss and each pass where the algorithm names it.
"""

from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.parametrizations import weight_norm
from transformers import EncodecModel

from stillhouse.base.rng import Rng

from .comparison import Comparison
from .solvers import autocast, built, training

ARGUMENTS = [
    *("solver=compression", "model=seanet/24khz", "dset=tones", "dataset.batch_size=2"),
    *("dataset.segment_duration=0.5", "adversarial.adversaries=[msstftd]", "losses.l1=0.1"),
    *("losses.msspec=2", "optim.optimizer=adam", "optim.lr=3e-4", "optim.adam.weight_decay=0"),
    *("optim.adam.betas=[0.5,0.9]", "schedule.lr_scheduler=null", "rvq.kmeans_iters=1"),
    "rvq.q_dropout=false",
]


class Discriminator(nn.Module):
    def __init__(self, n_fft, width):
        super().__init__()
        later = [nn.Conv2d(width, width, (3, 9), (1, 2), (d, 4), (d, 1)) for d in (1, 2, 4)]
        later += [nn.Conv2d(width, width, 3, padding=1), nn.Conv2d(width, 1, 3, padding=1)]
        first = nn.Conv2d(2, width, (3, 9), padding=(1, 4))
        self.n_fft, self.layers = n_fft, nn.ModuleList([first, *map(weight_norm, later)])

    def forward(self, wav):
        window = torch.hann_window(self.n_fft, device=wav.device)
        z = torch.stft(wav[:, 0], self.n_fft, window=window, center=False, return_complex=True)
        x, features = torch.stack([z.real, z.imag], dim=1).mT / window.norm(), []
        for layer in self.layers[:-1]:
            features.append(x := F.leaky_relu(layer(x), 0.3))
        return self.layers[-1](x), features


def mean(terms):
    return torch.stack(list(terms)).float().mean()


def eager_loop(argv, device):
    cfg, parts = built(argv, device)
    ours, data, mel = parts.solver.codec.module, parts.data, parts.solver.losses["msspec"]
    weights, rule = parts.solver.balancer.weights, parts.solver.codebook_rule
    stock, quantizer = EncodecModel(ours.config).to(device), ours.quantizer
    stock.load_state_dict(ours.state_dict())
    adversaries = nn.ModuleList(Discriminator(n, cfg.msstftd.filters) for n in cfg.msstftd.n_ffts)
    theirs = parts.solver.adversaries["msstftd"].learner.module.networks
    adversaries.to(device).load_state_dict(theirs.state_dict())
    del ours, parts, theirs, stock.quantizer
    for_codec, for_judges = (
        torch.optim.Adam(module.parameters(), cfg.optim.lr, cfg.optim.adam.betas, fused=True)
        for module in (stock, adversaries)
    )
    norms, count = dict.fromkeys(weights, 0), 0

    def descend(optimizer, outputs, gradients):
        torch.autograd.backward(outputs, gradients)
        optimizer.step()
        optimizer.zero_grad()

    for step, (batch,) in enumerate(data, start=1):
        x, rng = batch.x, Rng(0, "train", step)
        _, seed = rng.shared_index(1), rng.shared_index(1 << 62)  # ours, so that a test can compare
        with autocast(device):
            latents = stock.encoder(x)
            if step == 1:
                quantizer.start(latents, rule, seed)
            quantised, penalty = quantizer(latents)
            y = stock.decoder(quantised)[..., : x.shape[-1]].float()
            hinge = mean(
                F.relu(1 - adversary(x)[0]).mean() + F.relu(1 + adversary(y.detach())[0]).mean()
                for adversary in adversaries
            )
        descend(for_judges, hinge, None)

        adversaries.requires_grad_(False)
        with autocast(device):
            real, fake = ([adversary(wav) for adversary in adversaries] for wav in (x, y))
            pairs = zip(fake, real, strict=True)
            losses = {
                "l1": F.l1_loss(y, x),
                "msspec": mel(y, x),
                "adv_msstftd": mean(-logits.mean() for logits, _ in fake),
                "feat_msstftd": mean(mean(map(F.l1_loss, a[1], b[1])) for a, b in pairs),
            }
        adversaries.requires_grad_(True)
        balanced, count = 0, cfg.balancer.ema_decay * count + 1
        for name, loss in losses.items():
            (gradient,) = torch.autograd.grad(loss, y, retain_graph=True)
            size = len(x) * gradient.flatten(1).norm(dim=1).mean()
            norms[name] = cfg.balancer.ema_decay * norms[name] + size
            share = weights[name] / sum(weights.values())
            balanced = balanced + share * gradient / (1e-12 + norms[name] / count)
        descend(for_codec, [y, penalty], [balanced, None])
        quantizer.learn(latents.detach(), rule, seed)
        yield losses | {"msstftd_loss": hinge}


def codec():
    return Comparison(partial(eager_loop, ARGUMENTS), partial(training, ARGUMENTS), warm_up=2)
