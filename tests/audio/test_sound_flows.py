"""Flows over a codec's latents, and their students: data, runs, inference and export."""

import json
import re
import shutil
from contextlib import chdir
from functools import partial

import pytest
import soundfile
import torch
from commands import STILLHOUSE
from released_codecs import write_codec
from sounds import pitch_of, write_beeps
from support import (
    assert_close_losses,
    assert_identical,
    assert_same_run,
    card,
    history,
    last_checkpoint,
    logged,
    sound_arguments,
    sound_data,
    train,
)

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.base.layout import DONE
from stillhouse.builders.datasets import get_datasets
from stillhouse.cards.references import resolve
from stillhouse.config.compose import compose
from stillhouse.config.unused_keys import unused_keys
from stillhouse.data.audio.tones import tones
from stillhouse.exporting.folder import export
from stillhouse.launch.evaluation import evaluate
from stillhouse.launch.parents import parents_of
from stillhouse.metrics.tones import ToneScorer
from stillhouse.pipelines.sound_space import codec_of
from stillhouse.planning.advice import describe
from stillhouse.reports.samples import read_samples

CPU = torch.device("cpu")
WINDOW = "dataset.segment_duration=0.8"  # 40 frames, so that the buckets are 0.2 s apart
STUDENTS = ("dmd", "meanflow", "rcm", "scm", "consistency", "ladd")


@pytest.fixture
def beeps(shared):
    return shared("beeps", write_beeps)


@pytest.fixture
def argv(codec, text_encoder, beeps):
    return [*sound_arguments(codec, text_encoder, beeps), WINDOW]


@pytest.fixture
def flow(finished, argv):
    return finished(*argv)


def clips_of(*argv):
    return get_datasets(compose(["solver=flow", *argv]).cfg)["train"]


def test_recordings_are_cut_into_windows_and_padded_to_the_next_length(beeps):
    clips = clips_of("dset=audio", f"datasource.train={beeps}", WINDOW)
    seconds = [clips.shape_of(n)[1] / clips.sample_rate for n in range(len(clips))]
    assert seconds == [0.2, 0.4, 0.4, 0.6, 0.8, 0.8, 0.2, 0.8, 0.2, 0.8, 0.4]
    wavs, captions, *_ = clips.read([2, 10])
    assert captions == ["beep 2", "beep 7"] and captions[1].seconds == (0.8, 1.2)
    assert [round(pitch_of(wav, 16_000), -1) for wav in wavs] == [400, 900]
    assert not wavs[0, 0, 4800:].any() and wavs[1, 0, 4800:].any()
    assert set(clips.draw([0] * 20, range(20)).cond) == {"beep 0", "sine 0"}


def test_the_codec_is_the_parent_that_a_language_model_has_too():
    teacher = parents_of(compose(["solver=dmd", "dset=tones", "model.width=32"]))
    assert list(teacher) == ["teacher"] and teacher["teacher"].cfg.model.width == 32
    ours, theirs = parents_of(teacher["teacher"]), parents_of(compose(["solver=musicgen"]))
    assert [(k, p.delta) for k, p in ours.items()] == [(k, p.delta) for k, p in theirs.items()]
    assert not parents_of(compose(["solver=flow"]))
    keys = ["cache.use=true", "dataset.segment_duration=1", "compression_model_checkpoint=x"]
    assert len(unused_keys(compose(["solver=flow", *keys]))) == 3


def test_latents_have_unit_size_and_decode_as_the_codecs_own(flow, beeps, codec):
    saved = resolve(flow)
    vae, own = codec_of(saved, CPU), stillhouse.load(codec, device="cpu").codec
    clips = get_datasets(compose(["dset=audio", f"datasource.train={beeps}"]).cfg, saved)["train"]
    wavs = [clips.read([n]).x for n in range(len(clips))]
    latents = torch.cat([vae.encode(wav)[0] for wav in wavs], dim=1)
    assert latents.mean(dim=1).abs().max() < 0.01
    assert latents.square().mean() == pytest.approx(1, abs=0.01)
    expected = own.decoder(own.encoder(wavs[0]))
    torch.testing.assert_close(vae.decode(vae.encode(wavs[0])), expected, atol=1e-4, rtol=0)


def test_a_clip_has_the_duration_that_was_asked_for(flow):
    pipe = stillhouse.load(flow, device="cpu")
    assert pipe.model.lengths == (10, 20, 30, 40) and pipe.sample_rate == 8000
    assert pipe.generate(["beep 1", "beep 2"]).shape == (2, 1, 6400)
    short = pipe.generate("beep 1", duration=0.31)
    assert_identical(short, pipe.generate("beep 1", duration=0.4)[..., :2480])
    assert not short.equal(pipe.generate("beep 2", duration=0.31))
    for duration, message in [(0.9, "more than this model's 0.8 s"), (0, "duration")]:
        with pytest.raises(UserError, match=message):
            pipe.generate("beep 1", duration=duration)


def test_the_cache_changes_no_loss_and_is_filled_once(flow, argv, caplog):
    assert_close_losses(train(*argv, "cache.use=false"), flow)
    assert "Encoding" not in caplog.text
    train(*argv, "optim.max_updates=1")
    train(*argv, "optim.max_updates=2")
    assert caplog.text.count("Encoding 11 clips") == 1


def test_a_run_extends_to_what_an_undisturbed_one_reaches(finished, argv):
    argv = [*argv, "schedule.lr_scheduler=null"]
    half = train(*argv, "optim.epochs=1")
    assert_same_run(train(*argv, f"resume_from={half}"), finished(*argv))


def test_a_resumed_run_keeps_its_latents_when_the_data_grows_and_the_codec_goes(
    codec, text_encoder, tmp_path
):
    own, folder = shutil.copytree(codec, tmp_path / "codec"), write_beeps(tmp_path / "b", [0.3] * 3)
    argv = [*sound_arguments(own, text_encoder, folder), "optim.updates_per_epoch=2"]
    before = card(run := train(*argv))["model_config"]
    shutil.rmtree(last_checkpoint(run)), shutil.rmtree(own), (run / DONE).unlink()
    write_beeps(folder)
    assert card(train(*argv, "allow_changes=true"))["model_config"] == before


def test_a_damaged_entry_of_the_cache_is_made_again(argv, tmp_path):
    train(*argv, "optim.max_updates=1")
    next(tmp_path.glob("outputs/cache/latents_*/*/*")).write_bytes(b"")
    with pytest.raises(UserError, match="Start the run again"):
        train(*argv, "optim.max_updates=5")
    assert len(logged(train(*argv, "optim.max_updates=5"))) == 5


def test_a_student_keeps_its_teachers_lengths_or_warns(argv, beeps, caplog):
    teacher = train(*argv, "dataset.segment_duration=1.6", "optim.max_updates=1")
    student = ["solver=dmd", *sound_data(beeps), f"teacher={teacher}", "optim.max_updates=1"]
    assert card(train(*student))["model_config"]["lengths"] == [20, 40, 60]
    assert "was trained on clips of" not in caplog.text
    train(*student, WINDOW)
    assert "clips of [20, 40, 60] latent frames, and here gets [10, 30] too" in caplog.text


@pytest.mark.slow
def test_two_ranks_train_as_one(flow, argv, train_on):
    assert_close_losses(train_on(2, *argv), flow)


def test_a_damaged_recording_is_named_and_left_out(codec, text_encoder, tmp_path, caplog):
    folder = write_beeps(tmp_path / "beeps", [0.3] * 12)
    (folder / "beep 3.wav").write_bytes(b"RIFF")
    train(*sound_arguments(codec, text_encoder, folder), "optim.max_updates=3")
    assert "beep 3.wav" in caplog.text
    assert len(list(tmp_path.glob("outputs/cache/latents_*/*/*.safetensors"))) == 11


@pytest.mark.slow_except(solver=["dmd", "meanflow", "rcm"])
@pytest.mark.parametrize("solver", STUDENTS)
def test_every_distiller_runs_unchanged(solver, flow, beeps):
    run = train(f"solver={solver}", *sound_data(beeps), f"teacher={flow}", "optim.max_updates=3")
    assert {"fd", "teacher/fd", "undistilled/fd"} <= history(run)[-1]["evaluate"].keys()
    assert card(run)["codec"]["digest"] == card(flow)["codec"]["digest"]
    assert stillhouse.load(run, device="cpu").generate("beep 1").shape == (1, 1, 6400)
    samples = read_samples(run / "samples" / "step_3")
    assert samples.roles == ["real", "teacher", "undistilled", "student"]
    assert (run / "report.html").read_text().count("<audio") >= 8


@pytest.mark.slow
def test_a_student_trains_on_a_list_of_prompts(flow, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("beep 1\nbeep 2\nbeep 3\n")
    run = train("solver=dmd", *sound_data(prompts), f"teacher={flow}", "optim.max_updates=2")
    assert stillhouse.load(run, device="cpu").model.lengths == (40,)


def test_an_export_and_a_run_outlive_their_codec(codec, text_encoder, tmp_path):
    own = shutil.copytree(codec, tmp_path / "codec")
    run = train(*sound_arguments(own, text_encoder), "optim.max_updates=2")
    expected = stillhouse.load(run, device="cpu").generate(["a barking dog"])
    shutil.rmtree(own)
    assert "follows" in evaluate(str(run), [], None).evaluation.scores
    export(resolve(run), out := tmp_path / "export")
    shutil.rmtree(run)
    (code,) = re.findall(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL)
    with chdir(out):
        exec(code.replace('load(".")', 'load(".", device="cpu")'), made := {})
    assert_identical(made["clips"], expected)


def test_sample_writes_a_file_or_a_folder(flow, start, tmp_path):
    (tmp_path / "list.csv").write_text("prompt,duration\nbeep 1,0.25\nbeep 2,\n")
    sample = partial(start, *STILLHOUSE, "sample", str(flow))
    sample("--prompt", "beep 1", "--duration", "0.5", "-o", "a.flac").succeed()
    sample("--prompts-file", "list.csv", "-o", "out/").succeed()
    rows = map(json.loads, (tmp_path / "out/samples.jsonl").read_text().splitlines())
    paths = [tmp_path / "a.flac", *(tmp_path / "out" / row["file"] for row in rows)]
    assert [soundfile.info(path).duration for path in paths] == [0.5, 0.25, 0.8]


@pytest.mark.parametrize("kind", ["mimi", "dac", "xcodec"])
def test_a_released_codec_decodes_latents_as_it_does_their_codes(kind, shared):
    codec = stillhouse.load(shared(f"tiny {kind}", partial(write_codec, kind)), device="cpu").codec
    wav = 0.3 * torch.randn(2, 1, 5 * codec.hop)
    latents = codec.encode_latents(wav)
    assert latents.shape == (2, codec.dimension, 5)
    torch.testing.assert_close(codec.decode_latents(latents), codec.decode(codec.encode(wav)))


def test_a_flow_trains_on_a_released_codec(shared, text_encoder):
    mimi = shared("tiny mimi", partial(write_codec, "mimi"))
    run = train(*sound_arguments(mimi, text_encoder), "optim.max_updates=2")
    assert stillhouse.load(run, device="cpu").generate("a", duration=1).shape == (1, 1, 8000)


def test_what_does_not_fit_is_named(flow, teacher, finished, argv, beeps, shared):
    mimi = shared("tiny mimi", partial(write_codec, "mimi"))
    data = sound_data(beeps)
    for message, overrides in {
        "no latents of sound": [*data, f"continue_from={teacher}"],
        "makes sounds. Set dset=audio": ["dset=digits", f"continue_from={flow}"],
        "another codec": [*data, f"continue_from={flow}", f"compression_model_checkpoint={mimi}"],
        "both prompts and recordings": [*argv, "datasource.generate=prompts.txt"],
        "Try model=sound_dit/tiny": [*argv, "model=dit/tiny"],
    }.items():
        with pytest.raises(UserError, match=message):
            train(*overrides)


def test_a_plan_needs_no_codec(flow, text_encoder, beeps):
    fresh = "".join(describe(["dset=tones", f"model.text_encoder={text_encoder}"], 1, 80))
    taught = "".join(describe(["solver=dmd", *sound_data(beeps), f"teacher={flow}"], 1, 80))
    assert "32x50 values" in fresh and "4x40 values" in taught


def test_the_tone_scorer_sees_wrong_captions_and_a_lost_variety():
    wavs = torch.stack([tone.read(0, None)[0] for tone in tones("valid")[:180]])
    real = (scorer := ToneScorer(16_000)).embed(wavs)
    own = scorer(real, real, None)
    assert own["follows"] == 1 and own["shuffled/follows"] < 0.2
    assert own["pitch_spread"] == pytest.approx(4 / 12**0.5, abs=0.1)  # uniform over 4 semitones
    assert scorer(real.roll(1, 0), real, None)["follows"] == 0
    collapsed = scorer(real[:9].repeat(20, 1), real, None)
    assert collapsed["follows"] == 1 and collapsed["pitch_spread"] < 1e-4
    assert scorer(scorer.embed(0.3 * torch.randn(9, 1, 16_000)), real[:9], None)["follows"] == 0
