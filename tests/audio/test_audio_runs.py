"""Codecs and decoders, from a run to a pipeline and an export."""

import shutil

import pytest
import soundfile
import torch
import transformers
from commands import STILLHOUSE
from PIL import Image
from safetensors.torch import load_file, save_file
from sounds import sine, write_sound
from support import (
    SHORT_AUDIO,
    SMALL_CODEC,
    assert_identical,
    card,
    folder_of,
    history,
    last_checkpoint,
    logged,
    solver_arguments,
    state,
    train,
    weights,
)

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.builders import get_solver
from stillhouse.cards.references import resolve
from stillhouse.config.compose import compose
from stillhouse.config.unused_keys import unused_keys
from stillhouse.exporting.folder import export
from stillhouse.launch.parents import parents_of

CODEC = ["solver=compression", *SHORT_AUDIO]
SEANET = [*CODEC, "model=seanet/small", "model.n_filters=2", "rvq.bins=16", "optim.max_updates=3"]


def test_the_run_holds_shares_balancer_state_and_pairs(finished):
    run = finished(*solver_arguments("compression", None))
    first = logged(run)[0]
    shares = {k.removeprefix("share_"): v for k, v in first.items() if k.startswith("share_")}
    adversarial = {
        f"{kind}_{name}": 4 for kind in ("adv", "feat") for name in ("msstftd", "msd", "mpd")
    }
    assert shares == pytest.approx(
        {k: w / 29 for k, w in ({"l1": 1, "msspec": 4} | adversarial).items()}, rel=1e-3
    )
    assert "sisnr" in first and 4 < sum("mpd_loss" in row for row in logged(run)) < 16
    assert state(last_checkpoint(run))["codec/extra/balancer.count"] > 18
    original, rate = soundfile.read(run / "samples/step_20/000_original.wav")
    assert (
        rate == 8000
        and original.shape
        == soundfile.read(run / "samples/step_20/000_reconstruction.wav")[0].shape
    )
    assert Image.open(run / "samples/step_20/000.png").width == 640
    assert history(run)[-1]["evaluate"].keys() == {"sisnr", "mel", "codes_used", "kbps"}


@pytest.mark.parametrize("family", ["spectral", "seanet"])
def test_encode_and_decode_take_any_length(family, codec, finished):
    pipe = stillhouse.load(codec if family == "spectral" else finished(*SEANET), device="cpu")
    for length in (0, 1, 159, 160, 161, 12_345):
        codes = pipe.encode(0.1 * torch.randn(2, 1, length))
        assert (
            codes.shape == (2, pipe.num_codebooks, -(-length // 160)) and codes.dtype == torch.int64
        )
        assert (wav := pipe.decode(codes)).shape == (2, 1, 160 * codes.shape[2])
        assert (wav.abs() <= 1).all() and not wav.requires_grad
    assert pipe.sample_rate == 8000 and not pipe.decode(codes[:, :1]).equal(wav)
    for call, named in [
        (lambda: pipe.encode(torch.zeros(1, 2, 9)), r"\[B, 1, T\]"),
        (lambda: pipe.decode(codes + 999), "codes are from 0 to 15"),
        (lambda: pipe.decode(codes.float()), "integers"),
    ]:
        with pytest.raises(UserError, match=named):
            call()


@pytest.mark.parametrize(
    "extra",
    [
        [],
        ["model.causal=true", "channels=2", "rvq.q_dropout=true", "rvq.n_q=7", "sample_rate=22050"],
    ],
)
def test_transformers_gives_an_exported_seanets_codes(extra, finished, tmp_path):
    export(resolve(run := finished(*SEANET, *extra)), tmp_path / "out")
    ours, (theirs, report) = (
        stillhouse.load(run, device="cpu"),
        transformers.EncodecModel.from_pretrained(tmp_path / "out", output_loading_info=True),
    )
    assert not any(report.values())
    wav = 0.3 * torch.randn(2, ours.channels, 4001)
    encoded = theirs.encode(wav, bandwidth=theirs.config.target_bandwidths[-1])
    assert_identical(codes := ours.encode(wav), encoded.audio_codes[0])
    assert len(codes.unique()) > 4
    torch.testing.assert_close(
        ours.decode(codes), theirs.decode(*encoded[:2]).audio_values.clamp(-1, 1)
    )
    assert (
        transformers.AutoFeatureExtractor.from_pretrained(tmp_path / "out").sampling_rate
        == ours.sample_rate
    )


@pytest.fixture
def released(tmp_path):
    """As on the hub, with the old names of weight norm."""
    config = transformers.EncodecConfig(
        num_filters=2, hidden_size=8, codebook_size=16, target_bandwidths=[0.6]
    )
    model = transformers.EncodecModel(config)
    for layer in model.quantizer.layers:
        layer.codebook.embed_avg.copy_(layer.codebook.embed.normal_(std=0.05))
        layer.codebook.cluster_size.fill_(1)
    model.save_pretrained(folder := tmp_path / "encodec")
    old = {
        "parametrizations.weight.original0": "weight_g",
        "parametrizations.weight.original1": "weight_v",
    }
    tensors = load_file(folder / "model.safetensors")
    for new, name in old.items():
        tensors = {key.replace(new, name): value for key, value in tensors.items()}
    save_file(tensors, folder / "model.safetensors")
    return model, f"//pretrained/{folder}"


def test_a_pretrained_encodec_loads_frozen_or_to_fine_tune(released):
    (model, reference), wav = released, torch.randn(1, 1, 3000)
    codes = model.encode(wav).audio_codes[0]
    assert_identical(stillhouse.load(reference, device="cpu").encode(wav), codes)
    argv = [*CODEC, f"continue_from={reference}", "optim.max_updates=3", "recipe=none"]
    tuned = stillhouse.load(train(*argv, "freeze=[encoder,quantizer]"), device="cpu")
    assert tuned.sample_rate == 24_000 and tuned.encode(wav).equal(codes)
    assert not tuned.decode(codes).equal(stillhouse.load(reference, device="cpu").decode(codes))
    name = "quantizer.layers.0.codebook.embed"
    assert not weights(train(*argv))[name].equal(model.state_dict()[name])
    for key in ("sample_rate=16000", "rvq.bins=32", "model.width=8"):
        with pytest.raises(UserError, match=f"{key} would be ignored"):
            train(*argv, key)
    decoder = train(*solver_arguments("diffusion", reference), "optim.max_updates=1", "n_q=1")
    decoder = stillhouse.load(decoder, device="cpu")
    assert decoder.encode(wav).equal(codes[:, :1]) and decoder.decode(codes[:, :1]).shape == (
        1,
        1,
        3200,
    )
    assert compose(["solver=compression", f"continue_from={reference}"]).cfg.optim.lr == 3e-5


def test_bands_join_and_outlive_their_codec(codec, tmp_path):
    own = shutil.copytree(codec, tmp_path / "codec")
    argv = [*solver_arguments("diffusion", own), "optim.max_updates=2", "filter.n_bands=2"]
    low, high = (train(*argv, f"filter.idx_band={band}") for band in (0, 1))
    shutil.rmtree(own)
    again = [a for a in argv if "checkpoint=" not in a]
    export(resolve(train(*again, "filter.idx_band=1", f"continue_from={high}")), tmp_path / "high")
    shutil.rmtree(high)
    decoder, pipe = (
        stillhouse.load([tmp_path / "high", low], device="cpu"),
        stillhouse.load(codec, device="cpu"),
    )
    codes = pipe.encode(torch.tensor(sine(440, 0.5, 8000)).float().expand(2, 1, -1))
    wav = decoder.decode(codes)
    assert wav.shape == (2, 1, 4000) and wav.std() == pytest.approx(
        float(pipe.decode(codes).std()), rel=0.2
    )
    torch.testing.assert_close(decoder.decode(codes[:1]), wav[:1], atol=1e-4, rtol=0)
    for options in ({"seed": 1}, {"steps": 2}, {"temperature": 0.5}):
        assert not decoder.decode(codes, **options).equal(wav)
    assert decoder.decode(codes, temperature=0).equal(decoder.decode(codes, 1, temperature=0))
    with pytest.raises(UserError, match="temperature=-1 must be"):
        decoder.decode(codes, temperature=-1)
    for refs, named in [
        (low, "each of its 2 bands"),
        ([low, low], "band 0 of 2, band 0"),
        ([low, codec], "not a band"),
    ]:
        with pytest.raises(UserError, match=named):
            stillhouse.load(refs)


def test_auto_is_the_codec_on_the_same_data():
    child = compose(
        [
            "solver=diffusion",
            "dset=audio",
            "datasource.train=a b",
            "model.stride=2",
            "seed=1",
            "channels=2",
        ]
    )
    parent = parents_of(child)["compression_model_checkpoint"]
    assert parent.delta == {
        "solver": "compression",
        "dset": "audio",
        "datasource.train": "a b",
        "channels": 2,
    }
    assert not parents_of(compose(["solver=diffusion", "continue_from=a"]))
    same = ["solver=compression", "dataset.valid.segment_duration=1"]
    assert folder_of(*same) == folder_of(same[0], "dset=tones", f"{same[1]}.0")


def test_settings_of_other_solvers_or_unused_parts_are_not_ignored(codec, teacher):
    assert unused_keys(
        compose(["solver=compression", "mpd.stride=2", "mel.n_fft=512", "fsdp.use=true"])
    ) == {
        "mpd.stride": "adversarial.adversaries=[]",
        "mel.n_fft": "losses.mel=null",
        "fsdp.use": "solver=compression",
    }
    for argv, named in [
        ([*CODEC, "lora.rank=2"], "'lora' does not apply"),
        ([*CODEC, "model.widht=2"], "Did you mean 'model.width'"),
        ([*CODEC, "freeze=[quantizer]"], "Set continue_from"),
        ([*CODEC, "mel.win_length=2048"], "longer than its n_fft"),
        ([*CODEC, "msspec.f_min=4000"], "f_max <= 4000 Hz"),
        ([*solver_arguments("diffusion", codec), "n_q=4"], "the codec's 3 codebooks"),
        ([*CODEC, "dset=digits"], "datasource.kind=digits"),
        (["solver=flow", "dset=spoken"], r"=spoken, which is for solver=tts\."),
        ([*CODEC, f"continue_from={teacher}"], "not a codec"),
        (["dset=debug", f"continue_from={codec}"], "is for audio"),
        (
            [*CODEC, "evaluate.metrics.wer=true", "metrics.wer.model=/no/where"],
            "Found no pretrained",
        ),
    ]:
        with pytest.raises(UserError, match=named):
            train(*argv)


def test_a_biased_average_does_not_remember_empty_codebooks():
    run = train(*CODEC, *SMALL_CODEC, "optim.max_updates=2", "optim.ema={use:true,unbias:false}")
    name = "quantizer.layers.0.codebook.embed"
    live = state(last_checkpoint(run))[f"codec/model/{name}"]
    assert weights(run)[name].norm() > 0.8 * live.norm()


def test_a_partial_config_builds_a_solver():
    assert (
        get_solver({"solver": "compression", "datasource": {"kind": "tones"}}).codec.module.hop
        == 320
    )


def test_execute_only_reads_one_split(codec, capsys, monkeypatch):
    argv = [*CODEC, *SMALL_CODEC]
    shutil.copytree(codec, folder_of(*argv))
    monkeypatch.setattr("stillhouse.data.audio.tones._COUNTS", {"evaluate": 450})
    train(*argv, "execute_only=evaluate", "evaluate.metrics.stoi=true")
    output = capsys.readouterr().out
    assert f"{card(codec)['scores']['evaluate']['sisnr']:.3f}" in output and "stoi" in output


def test_sample_reconstructs_a_file(codec, start, tmp_path):
    write_sound(tmp_path / "in.mp3", sine(440, 0.7, 44_100), 44_100)
    start(*STILLHOUSE, "sample", str(codec), "--audio-prompt", "in.mp3", "-o", "out.WAV").succeed()
    assert soundfile.info(tmp_path / "out.WAV").duration == pytest.approx(0.7, abs=0.01)
