"""The quantiser, the codecs, and the parts of the diffusion decoder."""

import numpy as np
import pytest
import torch
from diffusers import DDPMScheduler
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans

from stillhouse.base.rng import Rng
from stillhouse.builders.audio.codecs import architecture
from stillhouse.config.compose import compose
from stillhouse.models.audio import stft
from stillhouse.models.audio.band_denoiser import BandDenoiser
from stillhouse.models.audio.bands import Equaliser, matched, split_bands
from stillhouse.models.audio.quantizer import CodebookRule, ResidualQuantizer
from stillhouse.models.audio_family import audio_model
from stillhouse.models.spectral.network import analyse, synthesise
from stillhouse.sampling.ancestral import AncestralSampler

SCHEDULE = {"beta_t0": 1e-5, "beta_t1": 0.029, "beta_exp": 7.5, "num_steps": 1000}
UNET = {"sample_rate": 8000, "channels": 1, "codec_dimension": 3, "codec_hop": 20, "stride": 2}
UNET |= {"widths": [4, 4], "n_bands": 1, "idx_band": 0, "schedule": SCHEDULE}
UNET |= {"equaliser_bands": 4, "equaliser_power": 0}


def started(z, codebooks=3, size=8, iterations=50):
    quantizer = ResidualQuantizer(codebooks, size, z.shape[1])
    quantizer.start(z, CodebookRule(kmeans_iters=iterations), seed=0)
    return quantizer


def test_it_starts_where_scikit_learns_k_means_ends():
    z = torch.randn(2, 4, 200)
    first, last = (started(z, iterations=n).books[0].embed for n in (0, 200))
    theirs = KMeans(8, init=first.numpy(), n_init=1, tol=0).fit(z.mT.flatten(0, 1).numpy())
    torch.testing.assert_close(last, torch.from_numpy(theirs.cluster_centers_))


def test_each_layer_takes_the_nearest_code_and_adds_to_the_penalty():
    z = torch.randn(2, 4, 100, requires_grad=True)
    quantizer, residual, errors = started(z.detach()), z.detach().mT, []
    for book, codes in zip(quantizer.books, quantizer.encode(z).unbind(1), strict=True):
        assert codes.equal(torch.cdist(residual, book.embed).argmin(-1))
        errors.append(residual := residual - book.embed[codes])
    quantised, penalty = quantizer(z)
    torch.testing.assert_close(quantised, quantizer.decode(quantizer.encode(z)))
    assert torch.autograd.grad(quantised.sum(), z)[0].eq(1).all()
    expected = 2 * torch.stack(errors).mean(0).mT / z.numel()  # from every layer, not the first
    torch.testing.assert_close(torch.autograd.grad(penalty, z)[0], expected)
    torch.testing.assert_close(quantizer(z, 1)[0], z - errors[0].mT)


def test_codes_follow_the_running_mean_of_their_vectors():
    z = torch.randn(1, 4, 400)
    book = (quantizer := started(z, codebooks=1)).books[0]
    counts, before, codes = (
        book.cluster_size.clone(),
        book.embed.clone(),
        book.nearest(z[0].T + 0.1),
    )
    quantizer.learn(z + 0.1, CodebookRule(decay=0.9), seed=0)
    own = z[0].T[codes == 3] + 0.1
    expected = (0.9 * counts[3] * before[3] + 0.1 * own.sum(0)) / (0.9 * counts[3] + 0.1 * len(own))
    torch.testing.assert_close(book.embed[3], expected)
    quantizer.learn(z * torch.nan, CodebookRule(), seed=0)
    torch.testing.assert_close(book.embed[3], expected)


@pytest.mark.parametrize(("dead_share", "used"), [(0.0, 1), (0.1, 8)])
def test_dead_codes_are_replaced_and_stay_replaced(dead_share, used):
    quantizer, elsewhere = (
        started(10 * torch.randn(1, 4, 200), codebooks=1),
        100 + torch.randn(1, 4, 200),
    )
    for seed in range(60):
        quantizer.learn(elsewhere, CodebookRule(0.8, dead_share), seed)
    assert len(quantizer.encode(elsewhere).unique()) == used


@given(st.integers(1, 700), st.sampled_from([5, 160]))
def test_the_spectrum_is_invertible_at_any_length(length, hop):
    wav = torch.randn(2, 2, length)
    back = synthesise(features := analyse(wav, hop), hop)
    assert features.shape[2] == -(-length // hop) == back.shape[-1] / hop
    torch.testing.assert_close(back[..., :length], wav, atol=1e-4, rtol=0)


def fresh(*argv):
    cfg = compose(["solver=compression", *argv]).cfg
    config = architecture(cfg.model).config(cfg.sample_rate, cfg.channels or 1, cfg.rvq)
    return audio_model(cfg.model["family"], config)


@pytest.mark.parametrize(
    ("name", "frame_rate", "codebooks", "kbps"),
    [(24, 75, 32, 24), (32, 50, 4, 2.2), (16, 50, 4, 2.2)],
)
def test_the_published_codecs(name, frame_rate, codebooks, kbps):
    with torch.device("meta"):
        codec = fresh(f"model=seanet/{name}khz")
    assert (codec.sample_rate, codec.frame_rate) == (1000 * name, frame_rate)
    assert (codec.num_codebooks, codec.bitrate) == (codebooks, 1000 * kbps)


@pytest.mark.parametrize("causal", [True, False])
def test_a_causal_seanet_does_not_hear_the_future(causal):
    codec, wav = (
        fresh("model=seanet/small", f"model.causal={causal}", "channels=2"),
        torch.randn(1, 2, 1600),
    )
    whole, part = (codec.decoder(codec.encoder(x))[..., :800] for x in (wav, wav[..., :800]))
    assert torch.allclose(whole, part, atol=1e-6) == causal


def test_bands_add_up_and_part_the_frequencies():
    wav = torch.sin(
        2 * torch.pi * torch.tensor([[[100.0]], [[3500.0]]]) * torch.arange(8000) / 8000
    )
    bands = split_bands(wav, 8000, 4)
    torch.testing.assert_close(bands.sum(0), wav)
    expected = torch.tensor([[0.5, 0, 0, 0], [0, 0, 0, 0.5]])
    torch.testing.assert_close(bands.square().mean((2, 3)).T, expected, atol=0.01, rtol=0)


def test_the_equaliser_whitens_and_is_undone():
    white = torch.randn(8, 1, 16_000)
    levels = torch.tensor([0.2, 0.1, 0.05, 0.025]).view(4, 1, 1, 1)
    wav, equaliser = (split_bands(white, 8000, 4) * levels).sum(0), Equaliser(8000, 4, 1.0)
    equaliser.fit(equaliser.moments(wav))
    torch.testing.assert_close(equaliser.gain, 1 / levels, atol=0, rtol=0.1)
    assert equaliser(wav).std() == pytest.approx(1, abs=0.05)
    assert (equaliser.inverse(equaliser(wav)) - wav).std() < 0.05 * wav.std()
    assert (matched(white, wav, 8000) - wav).std() < 0.1 * wav.std()


def test_the_sampler_is_diffusers_ddpm(monkeypatch):
    model, latents = audio_model("band_unet", UNET), torch.randn(2, 3, 5)
    betas = np.linspace(1e-5 ** (1 / 7.5), 0.029 ** (1 / 7.5), 1000) ** 7.5
    stock, rng = DDPMScheduler(trained_betas=betas, clip_sample=False), Rng(0, rows=range(2))
    stock.set_timesteps(timesteps=list(range(999, 0, -50)))
    monkeypatch.setattr(
        "diffusers.schedulers.scheduling_ddpm.randn_tensor", lambda *_, **__: rng.normal(1, 99)
    )
    with torch.no_grad():
        x = rng.normal(1, 99)
        for t in stock.timesteps:
            x = stock.step(model(x, t.repeat(2), latents), t, x).prev_sample
        ours = AncestralSampler(clip=1e9)(model, latents, 99, rng.fork())
    torch.testing.assert_close(ours, x, atol=2e-3, rtol=0)


def test_the_network_hears_the_latents_of_its_own_frames():
    model, latents = audio_model("band_unet", UNET), torch.randn(1, 3, 20, requires_grad=True)
    for block in model.repeated_blocks():
        torch.nn.init.normal_(block.second.weight)
    model(torch.randn(1, 1, 400), torch.tensor([900]), latents)[..., 210].backward()
    heard = latents.grad[0].any(0).nonzero().flatten().tolist()
    assert 10 in heard and heard[0] >= 6 and heard[-1] <= 14


FILTER = {k: v for k, v in UNET.items() if k not in ("widths", "stride")}
FILTER |= {"frame_rate": 200, "width": 8, "depth": 1, "bin_width": 2}


@pytest.mark.parametrize("length", [1, 99, 400])
def test_a_fresh_filter_is_wieners_around_the_codecs_output(length):
    """Where the codec is silent, the data has one small power in all bins: a linear estimate."""
    model, t = audio_model("band_filter", FILTER), torch.tensor([0, 999])
    data, noise = model.powers(t)
    x = 0.5 * noise.sqrt() * torch.randn(2, 1, length)  # so quiet that no bin must hold data
    expected = noise.sqrt() * x / (1e-5 * data + noise)
    torch.testing.assert_close(model(x, t, torch.zeros(2, 1, 400)), expected)
    coded = torch.randn(2, 1, 400)
    assert model(data.sqrt() * coded[..., :length], t, coded).abs().max() < 1e-3


def test_a_filter_never_takes_a_loud_tone_for_noise():
    model, t = audio_model("band_filter", FILTER), torch.tensor([0])
    tone = torch.sin(torch.arange(400.0))[None, None]  # which the codec has missed
    assert model(tone, t, torch.zeros(1, 1, 400)).abs().max() < 2
    assert (tone / model.powers(t)[1].sqrt()).std() > 100


@pytest.mark.parametrize("length", [1, 99, 400])
def test_the_stft_is_torchs_and_has_an_inverse(length):
    wav, hop = torch.randn(2, 3, length), 8
    window = torch.nn.functional.normalize(torch.hann_window(4 * hop), dim=0)
    whole = torch.nn.functional.pad(wav, (0, -length % hop)).flatten(0, 1)
    theirs = torch.stft(
        whole, 4 * hop, hop, window=window, pad_mode="constant", return_complex=True
    )
    ours = stft.analyse(wav, hop)
    assert ours.shape == (2, 3, stft.count_frames(length, hop), stft.count_bins(hop))
    torch.testing.assert_close(ours.flatten(0, 1), theirs.mT)
    torch.testing.assert_close(stft.synthesise(ours, hop, length), wav)


def test_griffin_lim_finds_a_chirp_from_the_phases_of_noise():
    chirp, start = torch.sin(torch.arange(2000.0) ** 2 / 2000), torch.randn(2000)
    wanted = stft.analyse(chirp, 16).abs()
    once, often = (
        (stft.analyse(stft.with_magnitudes(start, wanted, 16, n), 16).abs() - wanted).norm()
        for n in (1, 32)
    )
    assert often < 0.15 * wanted.norm() < once


@pytest.mark.parametrize(("channels", "length"), [(1, 1), (1, 99), (2, 400)])
def test_magnitudes_with_their_own_phases_give_the_waveform_back(channels, length):
    model = audio_model("band_spectrogram", FILTER | {"channels": channels})
    wav = 0.1 * torch.randn(2, channels, length)
    band, target = BandDenoiser.target(model, wav), model.target(wav)
    assert target.shape[1:] == model.target_shape(length)
    torch.testing.assert_close(model.restored(target, band), band, atol=1e-3, rtol=0)
    assert model(target, torch.tensor([0, 999]), band).shape == target.shape


def test_a_fresh_spectrogram_model_draws_around_the_codecs_levels():
    """Its guess is exact for a Gaussian of deviation 0.5 around them, so it samples that."""
    model, coded = audio_model("band_spectrogram", FILTER), 0.1 * torch.randn(2, 1, 800)
    with torch.no_grad():
        sample = AncestralSampler(100)(model, coded, 800, Rng(0, rows=range(2)))
    missed = sample - model._levels(coded).flatten(2)
    assert abs(missed.mean()) < 0.03 and missed.std() == pytest.approx(0.5, abs=0.05)
