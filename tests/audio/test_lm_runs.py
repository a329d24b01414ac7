"""Language models, from a run or a release to a pipeline and an export."""

import json
import shutil

import pytest
import soundfile
import torch
import transformers
from commands import STILLHOUSE
from musicgens import write_musicgen
from safetensors.torch import load_file
from sounds import sine, write_sound
from support import (
    SHORT_AUDIO,
    assert_same_run,
    card,
    folder_of,
    history,
    logged,
    solver_arguments,
    train,
    weights,
)

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.base.layout import step_folder
from stillhouse.cards.references import resolve
from stillhouse.config.compose import compose
from stillhouse.config.unused_keys import unused_keys
from stillhouse.exporting.folder import export

TUNING = ["solver=musicgen", *SHORT_AUDIO, "optim.updates_per_epoch=2", "autocast=false"]
TUNING += ["dataset.valid.segment_duration=null", "optim.accumulate=1"]


@pytest.fixture(scope="module")
def releases(tmp_path_factory, text_encoder):
    folders = {melody: tmp_path_factory.mktemp("musicgen") for melody in (False, True)}
    return {
        m: (write_musicgen(f, text_encoder, m), f"//pretrained/{f}") for m, f in folders.items()
    }


@pytest.fixture
def pipe(finished, lm_parts):
    return stillhouse.load(finished(*solver_arguments("musicgen", lm_parts)), device="cpu")


def assert_same_logits(reference, theirs, tokenizer):
    """From the words on. Returns them."""
    pipe, tokens = (
        stillhouse.load(reference, device="cpu"),
        torch.randint(17, (1, 3, 11), generator=torch.manual_seed(0)),
    )
    frames, inputs = (
        pipe.model.config.melody_frames,
        dict(tokenizer(["a red tone"], return_tensors="pt")),
    )
    if melody := frames and [torch.arange(frames)[None] % 12]:
        inputs["input_features"] = torch.nn.functional.one_hot(melody[0], 12).float()
    cond = pipe._preprocessor.text(["a red tone"])
    ours = pipe.model(tokens, cond.replace(melody=melody[0]) if melody else cond)[0]
    with torch.no_grad():
        expected = theirs(**inputs, decoder_input_ids=tokens[0]).logits[:, -11:]
        codes = theirs.audio_encoder.encode(wav := 0.3 * torch.randn(1, 1, 3000)).audio_codes[0]
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-4)
    assert pipe._preprocessor.encode(wav).equal(codes) and len(codes[0, 0].unique()) > 3
    return ours


def exported(run, out, name="Musicgen"):
    export(resolve(run), out)
    kind = getattr(transformers, f"{name}ForConditionalGeneration")
    model, report = kind.from_pretrained(out, output_loading_info=True)
    assert not any(report.values()), report
    return model, transformers.AutoTokenizer.from_pretrained(out)


@pytest.mark.parametrize(("melody", "extra"), [(False, []), (False, ["lora.rank=2"]), (True, [])])
@pytest.mark.slow_except(extra=[["lora.rank=2"]])
def test_a_release_is_tuned_and_exported_with_the_same_logits(releases, melody, extra, tmp_path):
    original, reference = releases[melody]
    own = shutil.copytree(reference.removeprefix("//pretrained/"), tmp_path / "mine (1)")
    before = assert_same_logits(own, original, transformers.AutoTokenizer.from_pretrained(own))
    run = train(*TUNING, f"continue_from=//pretrained/{own}", *extra)
    shutil.rmtree(own)
    assert [entry["train"]["step"] for entry in history(run)] == [0, 2, 4]
    assert history(run)[2]["valid"]["ce"] < history(run)[0]["valid"]["ce"]
    assert (run / "samples/step_0/000_sample.wav").exists()
    assert all("lora_" in name for name in weights(run)) == bool(extra)
    theirs = exported(run, tmp_path / "out", "MusicgenMelody" if melody else "Musicgen")
    after = assert_same_logits(run, *theirs)
    shutil.rmtree(run)
    assert assert_same_logits(tmp_path / "out", *theirs).equal(after)
    assert not after.allclose(before, atol=1e-3)
    again = train(*TUNING, f"continue_from={tmp_path / 'out'}", "optim.max_updates=1")
    shutil.rmtree(tmp_path / "out")
    assert stillhouse.load(again).generate("a tone")[0].shape == (1, 2000)


def test_greedy_generation_is_that_of_transformers(releases, tmp_path):
    theirs, _ = exported(releases[False][1], tmp_path / "out")
    inputs = transformers.AutoProcessor.from_pretrained(tmp_path / "out")(
        text=["a red tone"], return_tensors="pt"
    )
    expected = theirs.generate(**inputs, do_sample=False, max_new_tokens=12)[0]
    (ours,) = stillhouse.load(tmp_path / "out", device="cpu").generate(
        "a red tone", temperature=0, duration=0.2
    )
    torch.testing.assert_close(ours, expected.clamp(-1, 1))


def test_a_fresh_model_on_a_releases_codec_exports_too(releases, text_encoder, tmp_path, caplog):
    run = train(
        *solver_arguments("audiogen", (releases[False][1], text_encoder)), "optim.max_updates=1"
    )
    assert_same_logits(run, *exported(run, tmp_path / "out"))
    assert "comes from a pretrained" not in caplog.text


def test_a_release_in_pickled_shards_loads(releases, tmp_path):
    original, reference = releases[False]
    own = shutil.copytree(reference.removeprefix("//pretrained/"), tmp_path / "large")
    tensors, names = list(load_file(own / "model.safetensors").items()), {}
    (own / "model.safetensors").unlink()
    for n in (1, 2):
        torch.save(dict(tensors[n - 1 :: 2]), own / (name := f"pytorch_model-0000{n}-of-00002.bin"))
        names |= dict.fromkeys(dict(tensors[n - 1 :: 2]), name)
    (own / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": names}))
    assert_same_logits(own, original, transformers.AutoTokenizer.from_pretrained(own))


def test_what_does_not_match_a_release_is_refused(releases, codec, text_encoder, tmp_path):
    (original, reference), argv = releases[False], [*TUNING, "optim.max_updates=1"]
    for extra, named in [
        ("sample_rate=16000", "sample_rate=16000 would be ignored"),
        ("model.width=32", "model.width=32 would be ignored"),
        ("model.melody=true", "would be ignored"),
        (f"model.text_encoder={text_encoder}", "would be ignored"),
        ("n_q=2", "n_q=2 would be ignored"),
        (f"compression_model_checkpoint={codec}", "has another codec"),
        (f"continue_from={codec}", "not a language model"),
    ]:
        with pytest.raises(UserError, match=named):
            train(*argv, f"continue_from={reference}", extra)
    with pytest.raises(UserError, match="longer than this model's melodies"):
        train(*argv, f"continue_from={releases[True][1]}", "dataset.segment_duration=2")
    original.audio_encoder.save_pretrained(tmp_path / "the same")
    train(*argv, f"continue_from={reference}", f"compression_model_checkpoint={tmp_path}/the same")


def test_a_worse_result_and_a_changed_window_are_said(releases, caplog):
    train(*TUNING, f"continue_from={releases[False][1]}", "optim.lr=5", "optim.max_updates=2")
    assert "No checkpoint has a better ce" in caplog.text and "window_s 30.0 -> 0.25" in caplog.text


def test_lora_and_the_scores_of_step_0_resume_exactly(releases, tmp_path):
    argv = [*TUNING, f"continue_from={releases[False][1]}", "lora.rank=2"]
    whole = shutil.copytree(run := train(*argv), tmp_path / "whole")
    shutil.rmtree(step_folder(run, 4))
    assert_same_run(train(*argv), whole)


def test_a_run_reports_each_codebook_and_outlives_its_parents(codec, text_encoder, tmp_path):
    parts = [shutil.copytree(each, tmp_path / each.name) for each in (codec, text_encoder)]
    run = train(*solver_arguments("audiogen", parts), "generate.prompts=[a red one,<b>]")
    row, scores = logged(run)[-1], card(run)["scores"]["evaluate"]
    for values, total in ((row, "loss"), (scores, "ce")):
        assert sum(values[f"ce_q{k}"] for k in (1, 2, 3)) / 3 == pytest.approx(values[total])
    assert (run / f"samples/step_{card(run)['step']}/001.txt").read_text() == "<b>\n"
    export(resolve(run), tmp_path / "out")
    for each in parts:
        shutil.rmtree(each)
    (clip,) = stillhouse.load(run, device="cpu").generate("a tone")
    shutil.rmtree(run)
    assert stillhouse.load(tmp_path / "out", device="cpu").generate("a tone")[0].equal(clip)


def test_a_sample_does_not_depend_on_its_companions(pipe):
    tone = torch.tensor(sine(440, 0.5, 8000))
    (alone,) = pipe.generate(["a red one"], seed=3, melody=tone)
    *_, second, twin = pipe.generate(
        ["a much longer blue green text " * 4, "", "a red one", "a red one"],
        seed=3,
        melody=[None, tone[:9], tone, tone],
        audio_prompt=[tone[:500], None, None, None],
    )
    assert second.equal(alone) and not twin.equal(alone)
    for change in (
        {"seed": 4},
        {"top_k": 2},
        {"top_p": 0.2},
        {"temperature": 0.1},
        {"guidance": 40},
    ):
        assert not pipe.generate(["a red one"], **{"seed": 3, "melody": tone} | change)[0].equal(
            alone
        )


def test_lengths_prompts_and_mistakes(pipe, codec):
    assert [clip.shape for clip in pipe.generate(2)] == [(1, 2000)] * 2
    (long,) = pipe.generate("a", duration=1.01)
    assert long.shape == (1, 8080) and long.abs().max() <= 1 and not long.requires_grad
    tone, own = torch.tensor(sine(440, 1, 8000)).float(), stillhouse.load(codec, device="cpu")
    (more,) = pipe.generate("a", audio_prompt=tone)
    assert more.shape == (1, 9200)
    torch.testing.assert_close(
        more[:, :5000], own.decode(own.encode(tone[None, None]))[0, :, :5000]
    )
    for options, named in [
        ({"duration": 0}, "duration"),
        ({"duration": 1e9}, "at most 3600"),
        ({"duration": 0.5, "audio_prompt": tone}, "above the audio prompt's 1.00 s"),
        ({"top_p": 2}, "top_p"),
        ({"steps": 3}, "Set duration"),
        ({"melody": "no such.wav"}, "Cannot read no such.wav"),
        ({"melody": [tone, tone]}, "one for each of the 1"),
        ({"melody": tone[:, None]}, r"floats \[C, T\]"),
    ]:
        with pytest.raises(UserError, match=named):
            pipe.generate("a", **options)


def test_sample_writes_wav(finished, lm_parts, start, tmp_path):
    write_sound(tmp_path / "in.mp3", sine(440, 0.3, 44_100), 44_100)
    command = [*STILLHOUSE, "sample", finished(*solver_arguments("musicgen", lm_parts))]
    command += ["--prompt", "a", "--prompt", "b", "--melody", "in.mp3", "-o", "out.wav"]
    start(*command, "--audio-prompt", "in.mp3", "--duration", 0.5, "--top-k", 3).succeed()
    assert [soundfile.info(tmp_path / n).duration for n in ("out.wav", "out_2.wav")] == [0.5] * 2
    refused = start(*command, "--height", 8)
    assert refused.wait() == 1 and "--height does not apply" in refused.output


def test_aliases_recipes_and_idle_keys():
    assert folder_of("solver=lm") == folder_of("solver=musicgen") != folder_of("solver=sound_lm")
    assert folder_of("solver=sound_lm") == folder_of("solver=audiogen")
    tuning = compose(["solver=lm", "model=lm/small", "continue_from=//pretrained/any"]).cfg
    assert tuning.optim.optimizer == "adamw" and tuning.score_start
    assert compose(["solver=lm", "model=lm/small"]).cfg.optim.optimizer == "dadam"
    idle = ["dataset.train.aug_p", "metrics.fad.model", "cache.path"]
    assert (
        list(
            unused_keys(
                compose(
                    [
                        "solver=lm",
                        "cache.use=false",
                        "model.text_encoder=a",
                        f"{idle[0]}=1",
                        f"{idle[1]}=a",
                        f"{idle[2]}=b",
                    ]
                )
            )
        )
        == idle
    )
