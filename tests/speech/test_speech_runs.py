"""Models of speech, from a run to a pipeline and an export."""

import importlib.util
import itertools
import json
import random
import shutil
import sys

import numpy as np
import pytest
import soundfile
import torch
from commands import STILLHOUSE
from corpora import write_backbone, write_corpus
from sounds import sine, write_sound
from support import (
    SHORT_AUDIO,
    SMALL_CODEC,
    card,
    history,
    logged,
    solver_arguments,
    train,
    weights,
)

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.base.layout import saved_steps
from stillhouse.base.rng import CPU
from stillhouse.builders.solvers import assemble
from stillhouse.cards.references import resolve
from stillhouse.config.compose import compose
from stillhouse.config.unused_keys import unused_keys
from stillhouse.data.speech.shards import Utterance, write_shard
from stillhouse.engine.world import World
from stillhouse.exporting.folder import export
from stillhouse.launch.parents import parents_of
from stillhouse.models.tts.packed import packed
from stillhouse.pipelines.speaker import Speaker

STORED = ["solver=tts", "dset=speech", "device=cpu", "optim.max_updates=2", "logging.every=1"]
STORED += ["batch_tokens=64", "shuffle_buffer=20", "sampler.steps=2"]


@pytest.fixture
def pipe(finished, codec):
    return stillhouse.load(finished(*solver_arguments("tts", codec)), device="cpu")


def test_prepared_speech_names_its_codec_and_refuses_another(codec, finished, start, tmp_path):
    for n in range(4):
        write_sound(tmp_path / f"in/{n}.wav", sine(300 + n, 0.2, 8000), 8000).with_suffix(
            ".txt"
        ).write_text("hi")
    refused = start(*STILLHOUSE, "prepare", "speech", "in", "out")
    assert refused.wait() == 1 and "--codec" in refused.output
    own = shutil.copytree(codec, tmp_path / "codec")
    start(*STILLHOUSE, "prepare", "speech", "in", "out", "--codec", own).succeed()
    shutil.rmtree(own)
    argv = [*STORED, f"datasource.train={(tmp_path / 'out').rename(tmp_path / 'moved (1)')}"]
    run = train(*argv)
    assert not parents_of(compose(argv)) and "ce_q3" in history(run)[0]["valid"]
    train(*argv, f"compression_model_checkpoint={codec}")
    other = finished("solver=compression", *SHORT_AUDIO, *SMALL_CODEC, "optim.max_updates=1")
    with pytest.raises(UserError, match=r"shard_000000\.tar holds another codec's tokens"):
        train(*argv, f"compression_model_checkpoint={other}")
    start(*STILLHOUSE, "prepare", "speech", "in", "second", "--codec", other).succeed()
    lists = ["moved (1)/train/data.lst", "second/train/data.lst"]
    (tmp_path / "mix.json").write_text(json.dumps({"train": [{"manifest_path": lists}]}))
    with pytest.raises(UserError, match=r"second/train/shard_000000\.tar holds another codec's"):
        train(*STORED, f"datasource.train={tmp_path}/mix.json")
    shutil.rmtree(tmp_path / "moved (1)")
    start(
        *STILLHOUSE,
        "sample",
        run,
        "--prompt",
        "hi",
        "--speed",
        2,
        "--voice",
        "in/0.wav",
        "--voice-text",
        "ho",
        "-o",
        "a.wav",
    ).succeed()
    assert soundfile.info(tmp_path / "a.wav").duration == 0.1


def test_tokens_alone_train_given_their_sizes(tmp_path, codec, caplog):
    argv = [
        *STORED,
        f"datasource.train={write_corpus(tmp_path / 'data', [9], lambda n: 99 if n == 4 else 8)}",
    ]
    with pytest.raises(UserError, match="Set n_q and card"):
        train(*argv)
    run = train(*argv, "n_q=3", "card=16")
    assert np.load(run / "samples/step_2/000.npy").shape == (3, 8) and "no dev split" in caplog.text
    assert logged(run)[0]["overlong"] == 4 and "such as a.b 4" in caplog.text
    assert "will be padding. Raise batch_tokens" in caplog.text
    with pytest.raises(UserError, match="trained on tokens alone"):
        stillhouse.load(run)
    with (run / "model_card.yaml").open("a") as file:
        file.write(f"codec: {{reference: {codec}}}\n")
    assert stillhouse.load(run).generate("hi", duration=0.1)[0].shape == (1, 800)


def test_a_run_on_a_backbone_is_continued_adapted_and_exported_with_its_tokenizer(codec, tmp_path):
    write_backbone(tmp_path / "backbone")
    argv = [*STORED, f"datasource.train={write_corpus(tmp_path / 'data', [9])}"]
    first = [*argv, f"compression_model_checkpoint={codec}", f"model.backbone={tmp_path}/backbone"]
    assert compose(first).cfg.optim.optimizer == "adamw"
    run = train(*first)
    assert (
        card(run)["model_config"]["token_ids"]["pad"] == 263
        and "model.backbone" in card(run)["parents"]
    )
    shutil.rmtree(tmp_path / "backbone")
    for extra, named in [
        ("card=32", "do not fit"),
        ("n_q=2", "ignored"),
        ("model.depth=9", "ignored"),
    ]:
        with pytest.raises(UserError, match=named):
            train(*argv, f"continue_from={run}", extra)
    tuned = train(*argv, f"continue_from={run}", "lora.rank=2")
    assert all("lora_" in name for name in weights(tuned))
    shutil.rmtree(run)
    (clip,) = stillhouse.load(tuned, device="cpu").generate("hello")
    export(resolve(tuned), tmp_path / "out")
    shutil.rmtree(tuned)
    assert stillhouse.load(tmp_path / "out", device="cpu").generate("hello")[0].equal(clip)


def test_lengths_follow_the_voice_the_speed_or_the_duration(pipe):
    voice = {"voice": torch.tensor(sine(440, 0.4, 8000)), "voice_text": "abc"}
    for options, frames in [({}, 15), ({"speed": 0.5}, 30), (voice, 25), ({"duration": 0.2}, 10)]:
        (clip,) = pipe.generate("abcd", **options)
        assert clip.shape == (1, 160 * frames) and clip.abs().max() <= 1 and not clip.requires_grad
    (alone,) = pipe.generate("abcd", seed=1)
    assert pipe.generate(["other words", "abcd"], seed=1, instruct=["deep", None])[1].equal(alone)
    for change in (
        {"seed": 2},
        {"instruct": "deep"},
        {"temperature": 5},
        {"steps": 1},
    ):
        assert not pipe.generate("abcd", **{"seed": 1} | change)[0].equal(alone)
    for text, options, named in [
        (" ", {}, "no empty one"),
        (2, {}, "at least one text"),
        ("a", {"voice": voice["voice"]}, "needs both"),
        ("a", {"language": "xx"}, "does not know the language 'xx'"),
        ("a", voice | {"voice": torch.zeros(800)}, "The voice is silent"),
        ("a", {"speed": 0}, "speed"),
        ("a", {"speed": 2, "duration": 1}, "not both"),
        ("a", {"duration": 3000}, "far too long"),
        ("a", {"steps": 0}, "steps"),
    ]:
        with pytest.raises(UserError, match=named):
            pipe.generate(text, **options)


def test_a_long_text_is_spoken_in_chunks_in_the_first_ones_voice(pipe, monkeypatch):
    calls, speak = [], Speaker.codes
    monkeypatch.setattr(
        Speaker, "codes", lambda self, lines: calls.extend(lines) or speak(self, lines)
    )
    (clip,) = pipe.generate("abc de fghij kl")
    assert [(c.text, c.voice_text, c.frames) for c in calls] == [
        ("abc de", "", 21),
        ("fghij", "abc de", 18),
        ("kl", "abc de", 9),
    ]
    assert clip.shape == (1, 160 * 48)


def test_weights_are_counted_against_the_real_codec_and_not_its_stand_in(codec):
    assemble(compose(["solver=tts", "codebook_weights=[4,3,2,1]"]).cfg, World(), "checked first")
    with pytest.raises(UserError, match="each of the 3 codebooks"):
        train(*solver_arguments("tts", codec), "codebook_weights=[4,3,2,1]")


def test_settings_that_speech_does_not_use_are_not_ignored():
    idle = ["dataset.segment_duration=1", "model.width=64", "evaluate.metrics.fad=true"]
    found = unused_keys(
        compose(["solver=tts", "model.backbone=a/b", "dataset.train.num_samples=9", *idle])
    )
    assert list(found) == [each.partition("=")[0] for each in idle]
    with pytest.raises(UserError, match="prepare speech"):
        compose(["solver=tts", "dset=audio"])


@pytest.mark.hub
@pytest.mark.slow
def test_smollm2_trains_saves_loads_and_sees_ahead(codec):
    argv = [a for a in solver_arguments("tts", codec) if not a.startswith("model.")]
    argv += ["model.backbone=HuggingFaceTB/SmolLM2-135M-Instruct"]
    argv += ["optim.max_updates=3", "dataset.batch_size=1", "optim.ema.use=false", "optim.lr=1e-4"]
    argv += ["dataset.evaluate.num_samples=1", "sampler.steps=1", "score_start=true"]
    run = train(*argv)
    before, after = (entry["valid"]["ce"] for entry in history(run))
    assert after < before
    pipe = stillhouse.load(run, device="cpu")
    shutil.rmtree(run)  # of 2 GB
    assert pipe.generate("hello", duration=0.2)[0].shape == (1, 1600)
    first = np.zeros((3, 9), bool)
    first[:, 0] = True
    a, b = (
        pipe.model(
            packed(
                [(np.arange(9, 14), np.pad(np.full((3, 1), n), ((0, 0), (8, 0))), first)],
                pipe.model.config,
                CPU,
            )
        )
        for n in (1, 2)
    )
    assert not a[0].allclose(b[0], atol=1e-4)  # the first frame's logits, with another last frame


HIGGS = """
import sys, torch, transformers, stillhouse
from stillhouse.launch.main import Main
from stillhouse.launch.run import launch

acoustic = dict(model_type="dac", encoder_hidden_size=2, decoder_hidden_size=32, hidden_size=8)
acoustic |= dict.fromkeys(["downsampling_ratios", "upsampling_ratios"], [8, 5, 4, 2])
semantic = dict(model_type="hubert", hidden_size=16, num_hidden_layers=1, mask_time_prob=0.0)
semantic |= {"num_attention_heads": 2, "intermediate_size": 8, "conv_dim": [4] * 7}
config = transformers.HiggsAudioV2TokenizerConfig(
    sample_rate=16000, codebook_size=16, target_bandwidths=[0.7],
    acoustic_model_config=acoustic, semantic_model_config=semantic,
)
theirs = transformers.HiggsAudioV2TokenizerModel(config).eval().requires_grad_(False)
for layer in theirs.quantizer.quantizers:
    layer.codebook.embed.normal_()
theirs.save_pretrained("higgs")
ours, wav = stillhouse.load("//pretrained/higgs", device="cpu"), torch.randn(1, 1, 3200)
codes = theirs.encode(wav).audio_codes
torch.testing.assert_close(ours.encode(wav), codes)
assert ours.encode(wav[..., :3001]).shape == (1, 3, 10), codes.shape
torch.testing.assert_close(ours.decode(codes), theirs.decode(codes).audio_values.clamp(-1, 1))
launch(Main(), sys.argv[1:])
print(stillhouse.load(Main().get_xp(sys.argv[1:]).folder).generate("hi", duration=0.2)[0].shape)
"""


@pytest.mark.slow
def test_higgs_tokens_are_decoded_with_its_extra(start, tmp_path):
    """An empty package stands in for torchaudio, which this codec calls only to resample."""
    (tmp_path / "site/torchaudio").mkdir(parents=True)
    (tmp_path / "site/torchaudio/__init__.py").write_text("__version__ = '2.11.0'")
    argv = [*STORED, f"datasource.train={write_corpus(tmp_path / 'data', [9])}"]
    argv += [f"compression_model_checkpoint=//pretrained/{tmp_path}/higgs"]
    output = start(
        sys.executable, "-c", HIGGS, *argv, env={"PYTHONPATH": str(tmp_path / "site")}
    ).succeed()
    assert "[1, 3200]" in output
    if not importlib.util.find_spec("torchaudio"):
        with pytest.raises(UserError, match=r"\[higgs\]"):
            train(*argv)


@pytest.mark.slow
def test_a_small_model_learns_to_read_unseen_words(tmp_path):
    """Each letter is one frame, whose code is its place in the alphabet."""
    words = ["".join(word) for word in itertools.product("abcdefgh", repeat=4)]
    random.Random(0).shuffle(words)
    for split, own in {"train": words[40:2040], "valid": words[:40]}.items():
        rows = [Utterance({"id": w, "text": w}, np.array([[ord(c) - 97 for c in w]])) for w in own]
        write_shard(rows, tmp_path / f"{split}.tar")
        (tmp_path / f"{split}.lst").write_text(f"{split}.tar {split}.jsonl {len(own)} 1")
    run = train(
        *("solver=tts", "dset=speech", "n_q=1", "card=8", "device=cpu", "batch_tokens=176"),
        *(f"datasource.{split}={tmp_path}/{split}.lst" for split in ("train", "valid")),
        *("model.width=32", "model.depth=2", "optim.max_updates=250", "optim.lr=1e-2"),
        *("schedule.cosine.warmup=10", "shuffle_buffer=800", "dataset.generate.num_samples=40"),
    )
    made = [np.load(run / f"samples/step_250/{n:03d}.npy")[0] for n in range(40)]
    asked = np.array([[ord(c) - 97 for c in word] for word in words[:40]])
    assert (made == asked).mean() > 0.95 and (made == np.roll(asked, 1, axis=0)).mean() < 0.25


@pytest.mark.parametrize("final", ["best", "last"])
def test_the_checkpoint_with_the_lowest_dev_loss_is_kept(codec, final):
    argv = [*solver_arguments("tts", codec), "dataset.train.num_samples=4", "optim.ema.use=false"]
    argv += ["optim.epochs=3", "optim.lr=3e-2", "schedule.lr_scheduler=null", "generate.every=null"]
    run = train(*argv, "checkpoint.keep_last=1", f"final_checkpoint={final}")
    lowest = min(history(run), key=lambda entry: entry["valid"]["ce"])["train"]["step"]
    assert lowest < 30 and saved_steps(run) == [lowest, 30]
    assert card(run)["step"] == (lowest if final == "best" else 30)


def test_speech_needs_no_length_of_segments():
    assert compose(["solver=tts", "dataset.segment_duration=null"]).cfg.solver == "tts"
