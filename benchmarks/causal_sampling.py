"""Sampling 24 frames with the KV cache, against running diffusers' Wan on all the past."""

from functools import partial

import torch

from stillhouse.base.condition import Condition
from stillhouse.base.rng import Rng
from stillhouse.cards.references import resolve
from stillhouse.models import empty_model
from stillhouse.models.weights import fill, materialise
from stillhouse.sampling.causal import CausalSampler

from .comparison import Comparison
from .solvers import autocast, random_wan
from .stock_wan import StockMasked

SAMPLER = CausalSampler("stochastic", (1.0, 0.9375, 0.8333, 0.625))
FRAMES, CHUNK = 24, 3


def recomputed(model, text, rng, shape):
    """Sample a video with no cache, passing the finished frames again at sigma = 0."""
    channels, frames, *sides = shape
    video = text.new_zeros(len(text), channels, 0, *sides)
    for done in range(0, frames, CHUNK):
        clean = text.new_zeros(len(text), channels, CHUNK, *sides)
        for sigma in SAMPLER.sigmas:
            x = clean.lerp(rng.normal(*clean.shape[1:]), sigma)
            sigmas = text.new_zeros(len(text), done + CHUNK)
            sigmas[:, done:] = sigma
            clean = x - sigma * model(torch.cat([video, x], dim=2), sigmas, text)[:, :, done:]
        video = torch.cat([video, clean], dim=2)
    return video


def sampling(how, device, frames=FRAMES):
    saved = resolve(card := random_wan(size=(frames, 16, 16)))
    model = empty_model("wan", saved.card.model_config | {"causal": {"chunk_size": CHUNK}})
    if how == "stock":
        stock = partial(StockMasked(card).to(device), chunk_size=CHUNK)
    else:
        materialise(model, device)
        fill(model, saved.tensors())

    def on_text(x, sigma, text):
        return model(x, sigma, Condition.of_text(text))

    while True:
        rng = Rng(0, rows=range(1), device=device)
        text = rng.normal(model.text_length, model.text_width)
        with torch.no_grad(), autocast(device):
            if how == "cached":
                video = SAMPLER(model, model.shape, Condition.of_text(text), rng)
            else:
                video = recomputed(stock if how == "stock" else on_text, text, rng, model.shape)
        yield video


def causal_sampling():
    others = {"our own model with no cache": partial(sampling, "recomputed")}
    return Comparison(partial(sampling, "stock"), partial(sampling, "cached"), others=others)
