"""Clips, prompt lists and FastVideo's files, as they reach a model."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from clips import SIZE, clock, write_clip
from commands import STILLHOUSE
from diffusers import WanPipeline
from support import assert_close_losses, assert_identical, card, logged, train

from stillhouse.base.errors import UserError
from stillhouse.builders.datasets import get_datasets
from stillhouse.cards.references import resolve
from stillhouse.cli.prepare import VideoOptions, write_videos
from stillhouse.config.compose import compose
from stillhouse.data.fastvideo import FastVideoRows
from stillhouse.data.moving_digits import MovingDigits
from stillhouse.data.prepared_videos import PreparedVideos
from stillhouse.data.prompts import read_prompts
from stillhouse.data.sources.media import Choices
from stillhouse.data.video_files import read_clip
from stillhouse.metrics.motion import MotionScorer
from stillhouse.models.encoders import Encoders
from stillhouse.preparing import videos as preparing
from stillhouse.preparing.videos import prepare_videos

BRIEF = ["dset=videos", "optim.max_updates=2", "logging.every=1", "dataset.batch_size=2"]
BRIEF += ["dataset.generate.num_samples=1", "device=cpu"]


def everything(examples):
    return examples.read(list(range(len(examples))))


def greys(clip):
    return clip.pixels.float().mean(dim=(0, 2, 3))


@pytest.mark.parametrize(
    ("fps", "name", "codec"),
    [(8, "a.mp4", "libx264"), (29.97, "a.MOV", "libx264"), (60, "a.webm", "libvpx-vp9")],
)
def test_every_rate_gives_the_same_moments(tmp_path, fps, name, codec):
    clip = read_clip(write_clip(tmp_path / name, clock(fps), fps, codec=codec), 9, 8, (8, 8), False)
    on_screen = ((torch.arange(9) / 8 + 1e-3) * fps).floor() / fps
    torch.testing.assert_close(greys(clip), 100 * on_screen, atol=2.5, rtol=0)
    assert clip.slowed == 1


def test_a_brief_clip_is_slowed_if_it_has_the_frames(tmp_path):
    path = write_clip(tmp_path / "a.mp4", clock(32, seconds=17 / 32), 32)
    clip = read_clip(path, 9, 8, (8, 8), False)
    assert clip.slowed == pytest.approx(2) and greys(clip)[-1] == pytest.approx(50, abs=2.5)
    with pytest.raises(ValueError, match="17 frames"):
        read_clip(path, 21, 8, (8, 8), False)


@pytest.mark.parametrize("turns", [0, 1, 2, 3])
def test_a_clip_is_turned_as_a_player_would(tmp_path, turns):
    upright = np.zeros((2, 32, 64, 3), np.uint8)
    upright[:, :16, :32] = 255
    stored = np.rot90(upright, -turns, axes=(1, 2)).copy()
    path = write_clip(tmp_path / "phone.mp4", stored, rotation=90 * turns)
    pixels = read_clip(path, 1, 16, (32, 64), False).pixels
    assert np.abs(pixels[:, 0].permute(1, 2, 0).float().numpy() - upright[0]).mean() < 2


def test_wide_pixels_are_widened_and_padding_keeps_all(tmp_path):
    path = write_clip(tmp_path / "dvd.mp4", np.full((2, 32, 32, 3), 255, np.uint8), aspect=2)
    lit = read_clip(path, 1, 16, (32, 32), pad=True).pixels[0, 0] > 128
    assert lit[8:24].all() and lit.sum() == 16 * 32


def test_broken_files_are_named_and_skipped(clips, tmp_path, start):
    source = shutil.copytree(clips, tmp_path / "Übung [1]")
    whole = (source / "clip 0.mp4").read_bytes()
    for name, content in {"cut.mp4": whole[:900], "empty.MP4": b"", "text.mkv": b"hello"}.items():
        (source / name).write_bytes(content)
    noise = np.random.default_rng(0).integers(0, 255, (32, 16, 16, 3), np.uint8)
    whole = write_clip(source / "half.mkv", noise, 16, codec="mpeg4").read_bytes()
    (source / "half.mkv").write_bytes(whole[: len(whole) // 2])
    write_clip(source / "still.mp4", clock(16, 1 / 16))
    output = start(*STILLHOUSE, "prepare", "videos", str(source), "out").succeed()
    for name in ("cut.mp4", "empty.MP4", "text.mkv", "half.mkv", "still.mp4"):
        assert f"Skipped {name}: " in output
    assert "6 clips of 9 frames of 32x32 at 8 fps, 5 skipped" in output
    assert everything(PreparedVideos(tmp_path / "out")).cond[1] == "a green bar!"


def test_parts_and_resumes_give_the_same_files(clips, tmp_path, monkeypatch):
    monkeypatch.setattr(preparing, "SHARD_CLIPS", 2)
    prepare_videos(clips, tmp_path / "whole", (5, 8, 8), 8)
    prepare_videos(clips, out := tmp_path / "parts", (5, 8, 8), 8, part=(1, 2))
    with pytest.raises(UserError, match="unfinished: it lacks 2 files"):
        PreparedVideos(out)
    (theirs := out / ".shard_000001.safetensors.1.partial").touch()
    prepare_videos(clips, out, (5, 8, 8), 8, part=(0, 2))
    assert theirs.exists()  # another job may be writing it
    monkeypatch.setattr(preparing, "read_clip", None)
    assert prepare_videos(clips, out, (5, 8, 8), 8).kept == 6
    assert {p.name: p.read_bytes() for p in out.iterdir()} == {
        p.name: p.read_bytes() for p in (tmp_path / "whole").iterdir()
    }
    with pytest.raises(UserError, match="another fps"):
        prepare_videos(clips, out, (5, 8, 8), 4)


def test_fastvideos_folder_layout_gives_captions(clips, tmp_path):
    (source := tmp_path / "source").mkdir()
    shutil.copytree(clips, source / "videos/a", ignore=shutil.ignore_patterns("*.txt"))
    rows = [
        {"path": f"a/clip {i}.mp4", "cap": [f"number {i}", "more"], "fps": 16} for i in range(6)
    ]
    (source / "videos2caption.json").write_text(json.dumps(rows))
    prepare_videos(source, tmp_path / "out", (1, 8, 8), 8)
    assert PreparedVideos(tmp_path / "out").captions([4]) == ["number 4"]


def test_each_caption_of_an_encoded_clip_has_its_embedding(tmp_path, wan):
    captions, encoders = ["a red bar", "a green bar!"], resolve(wan).encoders
    write_clip(tmp_path / "in" / "0.mp4", clock(8, 0.25), 8)
    (tmp_path / "in" / "x.json").write_text(json.dumps({"0.mp4": captions}))
    prepare_videos(tmp_path / "in", tmp_path / "out", (1, 16, 16), 8, encoders=encoders)
    data = PreparedVideos(tmp_path / "out")
    sums = {data.draw([0], [key]).cond["text"].sum().item() for key in range(12)}
    assert sums == {encoders.embed_one(text)["text"].sum().item() for text in captions}


@pytest.fixture(scope="module")
def stock(wan):
    return WanPipeline.from_pretrained(wan)


@torch.no_grad()
def test_what_is_stored_is_what_the_stock_pipeline_would_make(prepared, clips, stock):
    data, config = PreparedVideos(prepared), stock.vae.config
    pixels = read_clip(clips / "clip 1.mp4", SIZE[0], 16, SIZE[1:], False).pixels[None] / 127.5 - 1
    mean, deviation = (
        torch.tensor(config[k]).view(-1, 1, 1, 1) for k in ("latents_mean", "latents_std")
    )
    x, cond = data.read([1])[:2]
    torch.testing.assert_close(x * deviation + mean, stock.vae.encode(pixels).latent_dist.mean)
    pair = stock.encode_prompt("a green bar!", "blurry", max_sequence_length=512)
    for stored, theirs in zip((cond, data.embedded("blurry")), pair, strict=True):
        (ours,) = stored["text"]
        torch.testing.assert_close(ours, theirs[0, : len(ours)])
        assert ours.std() > 0.1 and not theirs[0, len(ours) :].any()


@pytest.mark.slow
def test_encoded_data_trains_as_pixels_do_and_needs_no_text_encoder(
    wan, clips, prepared, tmp_path, monkeypatch
):
    argv = [*BRIEF, "solver=dmd", f"teacher={wan}", "dmd.guidance=2", "dataset.latent_frames=3"]
    prepare_videos(clips, tmp_path / "pixels", SIZE, 16, negative_prompt="blurry")
    argv += ["dmd.rollout=data_latent", "dmd.steps=[500]"]
    from_pixels = train(*argv, f"datasource.train={tmp_path / 'pixels'}")
    other = train(*argv, f"datasource.train={prepared}", "negative_prompt=")
    monkeypatch.setattr(Encoders, "reader", None)
    assert_close_losses(run := train(*argv, f"datasource.train={prepared}"), from_pixels)
    assert card(run)["model_config"]["size"] == [3, 4, 6]
    assert logged(run)[0]["student_loss"] != logged(other)[0]["student_loss"]


def test_prepared_prompts_distil_as_their_list_does(wan, tmp_path):
    (prompts := tmp_path / "prompts.csv").write_text("Prompt\na cat, asleep\na dog\n")
    options = VideoOptions(None, None, None, None, "blurry", None)
    write_videos(prompts, tmp_path / "out", None, False, Choices(), str(wan), "cpu", options)
    argv = [*BRIEF, f"teacher={wan}", "dataset.height=16", "dataset.width=32", "solver=dmd"]
    argv += ["dataset.latent_frames=2", "negative_prompt=blurry"]
    runs = [train(*argv, f"datasource.train={path}") for path in (prompts, tmp_path / "out")]
    assert logged(runs[0]) == logged(runs[1]) and card(runs[0])["model_config"]["size"] == [2, 2, 4]
    for wrong, named in [
        ("dmd.rollout=data_latent", "only prompts"),
        ("dmd.gan.weight=1", "only prompts"),
        ("teacher=auto", "only prompts"),
        ("dataset.height=24", "dataset.height=24 must be a positive multiple of 16"),
    ]:
        with pytest.raises(UserError, match=named):
            train(*argv, f"datasource.train={prompts}", wrong)


def test_data_that_does_not_fit_is_refused(wan, prepared):
    for extra, named in [
        ("dataset.width=64", "the data's width is 48"),
        ("generate.frames=6", "generate.frames=6 must be 1 more"),
        ("dset=images", "are for dset=videos"),
        ("continue_from=toy-qwen-image", "does not fit"),
    ]:
        with pytest.raises(UserError, match=named):
            train(*BRIEF, f"datasource.train={prepared}", f"continue_from={wan}", extra)
    with pytest.raises(UserError, match="does not make images"):
        train("dset=debug", "model=wan/micro")


def triple(name, tensor, said="float32"):
    values = {"bytes": tensor.numpy().tobytes(), "shape": list(tensor.shape), "dtype": said}
    return {f"{name}_{part}": value for part, value in values.items()}


def test_fastvideos_parquet_is_normalised_and_cut(wan, stock, tmp_path, caplog):
    latents, texts = torch.randn(5, 16, 4, 2, 4), [torch.randn(n, 32) for n in (3, 1, 4, 1, 5)]
    rows = [
        {"id": str(i), "caption": f"clip {i}"}
        | triple("vae_latent", x[:, : 2 if i == 2 else None], said="bfloat16")
        | triple("text_embedding", text.half() if i == 4 else text, said="float16")
        for i, (x, text) in enumerate(zip(latents, texts, strict=True))
    ]
    for name, part in (("worker_0", rows[:3]), ("worker_1", rows[3:])):
        (tmp_path / name).mkdir()
        pq.write_table(pa.Table.from_pylist(part), tmp_path / name / "a.parquet", row_group_size=2)
    argv = [*BRIEF, f"datasource.train={tmp_path}", "dataset.latent_frames=3"]
    x, cond = everything(get_datasets(compose(argv).cfg, resolve(wan))["train"])[:2]
    mean, deviation = (
        torch.tensor(stock.vae.config[k]).view(-1, 1, 1, 1) for k in ("latents_mean", "latents_std")
    )
    torch.testing.assert_close(x, (latents[[0, 1, 3, 4], :, :3] - mean) / deviation)
    assert_identical(cond["text"][3], texts[4].half().float())
    assert "row 2: it is [16, 2, 2, 4]" in caplog.text and not cond["text"][1, 1:].any()
    assert len(logged(train(*argv, f"continue_from={wan}", "sampler.steps=1"))) == 2

    only_text = [{k: v for k, v in row.items() if "vae" not in k} for row in rows]
    only_text[1]["text_embedding_shape"] = [2, 33]
    pq.write_table(pa.Table.from_pylist(only_text), path := tmp_path / "prompts.PARQUET")
    prompts = get_datasets(compose(["dset=videos", f"datasource.train={path}"]).cfg)["train"]
    assert not prompts.has_samples and prompts.captions([4]) == ["clip 4"]
    with pytest.raises(UserError, match="row 1: text_embedding has 128 bytes"):
        prompts.read([1])


CAPTIONS = ["a cat, asleep", 'der "Bär"']
LISTS = {
    "a.TXT": '\ufeffa cat, asleep\r\n\r\n  der "Bär" \r\n',
    "a.json": json.dumps({"data": [{"Caption": text, "height": None} for text in CAPTIONS]}),
    "b.json": json.dumps(CAPTIONS),
    "a.jsonl": "\n\n".join(json.dumps({"prompt": text}) for text in CAPTIONS),
    "a.csv": 'caption\n"a cat, asleep"\n\n"der ""Bär"""\n',
    "c.csv": 'Prompts,Category\n"a cat, asleep",Text\n"der ""Bär""",Colors\nTotal,2',
    "f.csv": 'Prompts, Category\n"a cat, asleep",Text\n"der ""Bär""",Text\n',
    "d.csv": 'Prompts\n\nid,prompt_en\n1,"a cat, asleep"\n2,"der ""Bär"""',
    "e.csv": 'Prompt, as of May\nprompt\na cat, asleep\nder "Bär"',
    "c.json": json.dumps([{"prompt_en": text, "dimension": ["color"]} for text in CAPTIONS]),
    "d.json": json.dumps({f"id{n}": {"long_prompt": text} for n, text in enumerate(CAPTIONS)}),
    "b.csv": 'Height;CAPTION\r\n;a cat, asleep\r\n;"der ""Bär"""',
}


@pytest.mark.parametrize("name", LISTS)
def test_every_kind_of_prompt_list_reads_alike(tmp_path, name):
    (tmp_path / name).write_bytes(LISTS[name].encode())
    assert [prompt.caption for prompt in read_prompts(tmp_path / name)] == CAPTIONS


@pytest.mark.parametrize(
    ("name", "text", "named"),
    [
        ("a.txt", " \n", "no prompt"),
        ("a.csv", "a cat\na dog", "needs a header such as caption"),
        ("a.csv", 'caption\n"a cat\na dog\n', "line 2: a quote is not closed"),
        ("a.csv", "caption,height\na cat,tall", "line 2: height must be a whole number"),
        ("a.json", '[{"caption": "a"}, {"caption": null}]', "entry 2: caption must be a text"),
        ("a.json", "[" * 10**5, "nested more than 32 deep"),
        ("a.docx", "", "not a list of prompts"),
    ],
    ids=range(7),
)
def test_a_bad_prompt_list_is_named(tmp_path, name, text, named):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=named):
        read_prompts(tmp_path / name)


def test_another_tools_flags_are_no_part_of_a_prompt(tmp_path, caplog):
    (tmp_path / "a.txt").write_text(
        "a cat --w 512 --n blurry\n# a note\na dog -- asleep\nTotal eclipse --seed=5\n"
    )
    texts = [prompt.caption for prompt in read_prompts(tmp_path / "a.txt")]
    assert texts == ["a cat", "a dog -- asleep", "Total eclipse"]
    assert "'--w 512 --n blurry' in " in caplog.text and "line 1" in caplog.text


def test_odd_prompts_stay_text(tmp_path):
    (tmp_path / "a.csv").write_text('caption\n"Hi" she said\n"two\nlines, e.g, so"\n')
    (tmp_path / "a.json").write_text('["half an emoji \\ud83d", " "]')
    texts = [p.caption for name in ("a.csv", "a.json") for p in read_prompts(tmp_path / name)]
    assert texts == ['"Hi" she said', "two lines, e.g, so", "half an emoji \ufffd"]


def test_a_few_stills_do_not_cut_fastvideos_clips(tmp_path):
    text = {"caption": ""} | triple("text_embedding", torch.ones(1, 2))
    rows = [text | triple("vae_latent", torch.ones(1, n, 2, 2)) for n in (1, 1, 5, 6, 7, 8, 9)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    asked, unasked = (FastVideoRows(tmp_path, frames, None) for frames in (5, None))
    assert (asked.shape[1], len(asked), unasked.shape[1], len(unasked)) == (5, 5, 6, 4)


def test_moving_digits_move_as_their_captions_say():
    data = MovingDigits()
    (clip,), (label,) = data.read([3 * 24 + 2 * 6 + 1])[:2]  # the fourth digit, up, from offset 2
    assert data.classes[label] == "a three moving up" and len(data.classes) == 40
    assert_identical(clip[0, 0, :8, 2:10], data.digits[[3]][0][0, 0])
    assert_identical(clip[:, 1:], clip[:, :-1].roll(-2, dims=2))


def test_the_scorer_passes_real_clips_and_fails_the_controls():
    clips, labels = everything(MovingDigits().spread(1200))[:2]
    scorer = MotionScorer()
    real, (clips, labels) = scorer.embed(clips[600:]), (clips[:600], labels[:600])
    true, backwards = (scorer(scorer.embed(x), real, labels) for x in (clips, clips.flip(2)))
    assert true["direction"] == 1 and true["digit_first"] > 0.97 < true["digit_last"]
    assert backwards["direction"] == 0
    shuffled = scorer(scorer.embed(clips), real, labels.roll(1))
    assert shuffled["direction"] < 0.32 and shuffled["digit_last"] < 0.15
    assert scorer(scorer.embed(clips / 2), real, labels)["fd"] > 10 * true["fd"]
