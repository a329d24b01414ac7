"""Mimi, DAC and X-codec, against transformers and wherever a codec serves."""

import json
import shutil
from functools import partial

import pytest
import torch
import transformers
from released_codecs import write_codec
from sounds import sine
from support import SHORT_AUDIO, assert_same_run, history, solver_arguments, train, weights

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.cards.references import resolve
from stillhouse.data.audio.asterisk import DEBIAN_FOLDER
from stillhouse.exporting.folder import export
from stillhouse.metrics.audio import STOI
from stillhouse.pipelines.sounds import read_sound
from stillhouse.planning.advice import describe

KINDS = ("mimi", "dac", "xcodec")
BRIEF = ["optim.max_updates=2", "dataset.batch_size=2"]


@pytest.fixture
def release(shared, kind):
    return shared(f"tiny {kind}", partial(write_codec, kind))


def assert_as_in_transformers(pipe, folder, wav):
    """Returns the codes."""
    theirs = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    codes = pipe.encode(wav)
    assert codes.equal(theirs.encode(wav).audio_codes)
    for kept in (codes, codes[:, :2]):
        expected = theirs.decode(audio_codes=kept).audio_values.reshape(len(wav), 1, -1)
        ours = pipe.decode(kept)
        assert ours.shape[2] == codes.shape[2] * pipe.codec.hop
        torch.testing.assert_close(ours[..., : expected.shape[2]], expected.clamp(-1, 1))
    return codes


@pytest.mark.parametrize("kind", KINDS)
def test_codes_and_sound_are_transformers(release):
    pipe = stillhouse.load(release, device="cpu")
    wav = 0.3 * torch.randn(2, 1, 12 * pipe.codec.hop)
    assert len(assert_as_in_transformers(pipe, release, wav)[:, 0].unique()) > 1
    for length in (1, pipe.codec.hop + 1):
        assert pipe.encode(wav[..., :length]).shape == (2, 3, -(-length // pipe.codec.hop))


@pytest.mark.hub
def test_the_real_mimi_gives_transformers_codes_and_intelligible_speech():
    if not (path := DEBIAN_FOLDER / "demo-congrats.wav").exists():
        pytest.skip("needs asterisk-core-sounds-en-wav")
    pipe = stillhouse.load("//pretrained/kyutai/mimi", device="cpu")
    assert (pipe.frame_rate, pipe.num_codebooks, pipe.cardinality) == (12.5, 32, 2048)
    wav = read_sound(path, 0, 1.7, 24_000, 1)[None]
    codes = assert_as_in_transformers(pipe, "kyutai/mimi", wav)
    (stoi := STOI()).update(pipe.decode(codes)[..., : wav.shape[2]], wav, 24_000)
    assert codes.shape[2] == 22 and stoi.compute() > 0.9


@pytest.mark.slow_except(kind=["mimi"])
@pytest.mark.parametrize("kind", KINDS)
def test_fine_tuning_changes_the_sound_and_not_the_codes(release, tmp_path):
    run = train("solver=compression", *SHORT_AUDIO, *BRIEF, f"continue_from={release}")
    before, after = (stillhouse.load(each, device="cpu") for each in (release, run))
    wav = 0.3 * torch.randn(1, 1, 6 * before.codec.hop)
    assert (codes := before.encode(wav)).equal(after.encode(wav))
    assert not before.decode(codes).allclose(after.decode(codes), atol=1e-4)
    export(resolve(run), tmp_path / "out")
    assert_as_in_transformers(after, tmp_path / "out", wav)
    assert weights(tmp_path / "out").keys() == weights(run).keys()


@pytest.mark.slow_except(kind=["mimi"])
@pytest.mark.parametrize("kind", KINDS)
def test_fine_tuning_with_an_average_resumes_bit_for_bit(release, tmp_path):
    argv = ["solver=compression", *SHORT_AUDIO, *BRIEF, f"continue_from={release}"]
    argv += ["optim.ema.use=true", "rvq.q_dropout=true", "checkpoint.every=1"]
    whole = shutil.copytree(run := train(*argv, "checkpoint.keep_last=2"), tmp_path / "whole")
    shutil.rmtree(run / "checkpoints" / "step_2")
    for name in (".done", "model_card.yaml", "history.json"):
        (run / name).unlink()
    assert_same_run(train(*argv, "checkpoint.keep_last=2"), whole)
    assert "Resumed from step 1" in (run / "solver.log.0").read_text()


@pytest.mark.slow_except(kind=["mimi"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", ["musicgen", "tts", "diffusion"])
def test_each_model_of_codes_trains_on_it_and_exports(release, text_encoder, solver, tmp_path):
    parent = (release, text_encoder) if solver == "musicgen" else release
    run = train(*solver_arguments(solver, parent), *BRIEF[:1])
    assert history(run)[-1]["train"]["loss"] > 0
    export(resolve(run), tmp_path / "out")
    pipe = stillhouse.load(tmp_path / "out", device="cpu")
    if solver == "diffusion":
        wav = torch.tensor(sine(440, 2, pipe.sample_rate)).float()[None, None]
        clip = pipe.decode(pipe.encode(wav))[0]
    else:
        (clip,) = pipe.generate("a low tone", duration=2)
    assert clip.shape == (1, 2 * pipe.sample_rate)  # 25 of Mimi's frames


def test_an_unknown_checkpoint_is_named_beside_what_is_supported(tmp_path):
    (tmp_path / "weights.npz").touch()
    with pytest.raises(UserError, match=r"holds weights.npz.*Mimi.*OmniVoice.*state_dict.bin"):
        stillhouse.load(f"//pretrained/{tmp_path}")
    (tmp_path / "config.json").write_text('{"model_type": "bark"}')
    with pytest.raises(UserError, match=r"holds a model of the type 'bark'.*Supported"):
        stillhouse.load(tmp_path)


def with_config(release, folder, **changes):
    path = shutil.copytree(release, folder) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", ["many", -4])
def test_a_wrong_config_is_a_short_error(release, kind, size, tmp_path):
    with pytest.raises(UserError, match=f"Cannot build this {kind} model"):
        stillhouse.load(with_config(release, tmp_path / "odd", codebook_size=size))


@pytest.mark.parametrize("kind", KINDS)
def test_a_config_cannot_name_code_to_run(release, tmp_path):
    named = {"attn_implementation": "someone/kernel", "auto_map": {"AutoModel": "own.Model"}}
    config = stillhouse.load(with_config(release, tmp_path / "odd", **named)).codec.stock.config
    assert config._attn_implementation in ("eager", "sdpa") and not hasattr(config, "auto_map")


@pytest.mark.parametrize("kind", KINDS)
def test_it_runs_in_bfloat16(release):
    whole, half = (stillhouse.load(release, device="cpu", dtype=x) for x in ("float32", "bfloat16"))
    codes = half.encode(0.3 * torch.randn(1, 1, 4 * half.codec.hop))
    assert (half.decode(codes) - whole.decode(codes)).abs().mean() < 0.05


@pytest.mark.slow_except(kind=["dac"])
@pytest.mark.parametrize("kind", KINDS)
def test_its_fine_tuning_can_be_planned(release):
    lines = list(describe(["solver=compression", *SHORT_AUDIO, f"continue_from={release}"], 1, 80))
    assert "0.25 s of audio" in lines[0]
