"""Image-to-video: Wan 2.1 I2V, Wan 2.2 I2V and TI2V against diffusers, and what training sees."""

import json

import numpy as np
import pytest
import torch
from clips import read_mp4
from PIL import Image
from support import SHORT_VIDEO, history, train
from toys import picture
from typer.testing import CliRunner
from wans import (
    PROMPTS,
    arguments,
    assert_close,
    assert_differ,
    our_videos,
    stock_pipeline,
    stock_videos,
)

import stillhouse
from stillhouse.base.condition import Condition
from stillhouse.base.errors import UserError
from stillhouse.base.first_frame import EMBEDS, LATENTS
from stillhouse.builders.datasets import get_datasets
from stillhouse.cards.references import resolve
from stillhouse.cli import app
from stillhouse.config.compose import compose
from stillhouse.data.batch import overlap
from stillhouse.data.prepared_videos import PreparedVideos
from stillhouse.data.video_files import read_clip
from stillhouse.pipelines.given_pictures import first_frame_from
from stillhouse.sampling.path import Noised


@pytest.mark.parametrize("kind", ["wan21-i2v", "wan22-ti2v", "wan22-i2v"])
def test_a_clip_from_a_picture_is_the_stock_pipelines(release, kind):
    pipe = stillhouse.load(release(kind))
    expected = stock_videos(stock_pipeline(release(kind), image=True), image=picture())
    assert_close(our_videos(pipe, image=picture()), expected)
    each = our_videos(pipe, image=[picture(), picture(seed=1)])
    assert_close(each[0], expected[0])
    assert_differ(each[1], expected[1])


def test_ti2v_works_from_text_alone(release):
    folder = release("wan22-ti2v")
    assert_close(our_videos(folder), stock_videos(stock_pipeline(folder)))


@pytest.mark.slow
def test_clip_tokens_without_keys_of_their_own_join_the_text(release, tmp_path):
    pipe = stock_pipeline(release("wan21-i2v"), image=True)
    pipe.transformer = type(pipe.transformer).from_config(
        pipe.transformer.config, added_kv_proj_dim=None
    )
    pipe.save_pretrained(tmp_path)
    assert_close(our_videos(tmp_path, image=picture()), stock_videos(pipe, image=picture()))


def test_a_known_first_frame_adds_nothing_to_a_loss_or_an_estimate(release):
    model, data = stillhouse.load(release("wan22-ti2v")).model, torch.randn(3, 48, 2, 2, 4)
    cond = Condition.of_text(torch.randn(3, 4, 32)).replace(**{LATENTS: data[:, :, :1]})
    p = Noised.between(data, torch.randn_like(data), torch.tensor([1.0, 0.3, 0.0]))
    velocity = model(p.x, p.sigma, cond)
    assert_close(velocity[:2, :, 0], p.velocity[:2, :, 0])
    assert_close(p.denoise(velocity)[:, :, 0], data[:, :, 0])
    assert_differ(velocity[:, :, 1], p.velocity[:, :, 1])
    none = model.unconditional(cond)
    assert none[LATENTS].equal(cond[LATENTS]) and not none["text"].any()


def test_a_picture_reads_alike_in_every_form(tmp_path):
    levels = np.array(picture(8, 12))
    levels[:4] = 255
    expected = torch.from_numpy(levels).permute(2, 0, 1) / 127.5 - 1
    clear = np.dstack([levels, np.full((8, 12), 255, np.uint8)])
    clear[:4] = 0
    exif = Image.Exif()
    exif[0x0112] = 6  # a viewer turns it clockwise
    Image.fromarray(np.rot90(clear)).save(path := tmp_path / "снимок 1.PNG", exif=exif)
    with Image.open(path) as opened:
        for given in (path, str(path), opened, levels, levels / 255, clear, expected):
            assert_close(first_frame_from(given, (3, 8, 12))[0], expected)
    assert first_frame_from(expected, (1, 4, 6))[0].shape == (1, 4, 6)


def test_a_wrong_or_missing_picture_is_refused(release, wan, tmp_path):
    (broken := tmp_path / "broken.png").write_text("no picture")
    pipe = stillhouse.load(release("wan22-i2v"))
    for image, message in [
        (None, "starts from a picture"),
        ([], "list of images is empty"),
        ([picture()] * 3, "3 images for 2 prompt"),
        (tmp_path / "none.png", "is not a file"),
        ("data:image;base64," + "A" * 5000, "is not a file"),
        (broken, "Cannot read the image"),
        (torch.zeros(8, 12, 3), r"a tensor \[8, 12, 3\]"),
        (np.full((8, 12, 3), 200.0), "out of range"),
        (7, "image has the type int"),
    ]:
        with pytest.raises(UserError, match=message):
            our_videos(pipe, image=image)
    with pytest.raises(UserError, match="takes no image"):
        our_videos(wan, image=picture())


@pytest.mark.slow
def test_the_command_takes_one_picture_or_one_each(release, tmp_path):
    def sample(output, *images):
        argv = ["sample", release("wan22-i2v"), "-o", output, "--steps=2", "--frames=5", "--seed=0"]
        argv += ["--height=32", "--width=64", *(f"--prompt={text}" for text in PROMPTS)]
        argv += [f"--image={tmp_path}/{image}.png" for image in images]
        CliRunner().invoke(app, list(map(str, argv)), catch_exceptions=False)

    def clips(folder):
        rows = map(json.loads, (folder / "samples.jsonl").read_text().splitlines())
        return [read_mp4(folder / row["file"])[0] for row in rows]

    for seed in (0, 1):
        picture(seed=seed).save(tmp_path / f"{seed}.png")
    sample(tmp_path / "one", 0)
    sample(tmp_path / "each", 0, 1)
    one, each = clips(tmp_path / "one"), clips(tmp_path / "each")
    assert np.abs(one[0] - each[0]).mean() < 0.2 * np.abs(one[1] - each[1]).mean()
    sample(tmp_path / "both.mp4", 0, 1)
    assert read_mp4(tmp_path / "both.mp4")[0].shape[1] == 5
    with pytest.raises(UserError, match="one for each --prompt"):
        sample(tmp_path / "three", 0, 1, 0)


def test_a_table_gives_each_row_its_picture_and_all_are_checked_first(release, tmp_path):
    def sample(output, *options):
        argv = ["sample", release("wan22-ti2v"), "-o", tmp_path / output, "--steps=1", "--seed=0"]
        argv += ["--frames=1", "--height=32", "--width=64", *options]
        app(list(map(str, argv)), standalone_mode=False)
        return [read_mp4(path)[0] for path in sorted((tmp_path / output).glob("*.mp4"))]

    picture().save(good := tmp_path / "снимок 1.png")
    (tmp_path / "broken.png").write_text("no picture")
    (table := tmp_path / "list.csv").write_text(f"prompt,Image\r\na,{good.name}\r\nb,\r\n")
    pictured, plain = sample("rows", "--prompts-file", table)
    assert np.array_equal(pictured, sample("flag", "--prompt=a", "--image", good)[0])
    assert np.array_equal(plain, sample("text", "--prompt=b")[0])
    assert not np.array_equal(pictured, plain)
    for name, message in [("broken.png", "Cannot read the image"), ("none.png", "is not a file")]:
        table.write_text(f"prompt,image\na,{good.name}\nb,{name}\n")
        with pytest.raises(UserError, match=f"line 3: .*{message}"):
            sample("refused", "--prompts-file", table)
    assert not (tmp_path / "refused").exists()


def test_ti2v_learns_from_clips_of_one_frame(release, encoded):
    argv = arguments("flow", release("wan22-ti2v"), encoded("wan22-ti2v"), "optim.epochs=1")
    run = train(*argv, "dataset.latent_frames=1", "score.features=null")
    assert history(run)[-1]["train"]["loss"] > 0.5  # the noise alone has a variance of 1
    with pytest.raises(UserError, match="nothing to learn from clips of one frame"):
        train(*argv, "dataset.latent_frames=1", "first_frame=true")


def test_the_vae_of_ti2v_decodes_a_stream_as_a_whole_clip(release):
    encoders, latents = resolve(release("wan22-ti2v")).encoders, torch.randn(1, 48, 3, 1, 2)
    parts = list(encoders.decode_chunks(iter(latents.split(2, dim=2))))
    assert_close(torch.cat(parts, dim=2).clamp(-1, 1), encoders.decode(latents))


def test_prepared_clips_hold_the_stock_condition_of_their_first_frame(release, encoded, clips):
    cond = PreparedVideos(encoded("wan21-i2v")).read([0]).cond
    first = read_clip(clips / "clip 0.mp4", 5, 16, (32, 64), False).pixels[:, 0]
    pipe = stock_pipeline(release("wan21-i2v"), image=True)
    with torch.no_grad():
        _, expected = pipe.prepare_latents(first[None] / 127.5 - 1, 1, 16, 32, 64, 5, torch.float32)
        embeds = pipe.encode_image(Image.fromarray(first.permute(1, 2, 0).numpy()))
    assert_close(cond[LATENTS], expected[:, 4:])
    assert_close(cond[EMBEDS], embeds)


@pytest.mark.slow
def test_runs_that_cannot_have_first_frames_are_refused(release, encoded, wan, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("a cat\na dog\n")
    model, data = release("wan22-i2v"), encoded("wan22-i2v")
    causal = ["solver=ode_init", f"teacher={model}", "dset=videos", f"datasource.train={data}"]
    for argv, message in [
        (arguments("dmd", model, prompts), "first frame, and this data has only prompts"),
        (arguments("flow", model, data, "first_frame=false"), "needs a picture"),
        (
            arguments("flow", wan, "", "first_frame=true", f"datasource.train={data}"),
            "takes no pic",
        ),
        (causal, "Causal solvers.*an image-to-video model"),
        (["dset=debug", "first_frame=true"], "needs a Wan model"),
    ]:
        with pytest.raises(UserError, match=message):
            train(*argv)


@pytest.mark.slow
def test_clips_that_were_encoded_for_text_to_video_serve_too(release, encoded, caplog):
    argv = arguments("flow", release("wan21-i2v"), encoded("wan22-t2v"), "generate.prompts=[a cat]")
    run = train(*argv, "generate.frames=9", "dataset.latent_frames=2")
    assert "first frames are decoded from its latents" in caplog.text
    assert read_mp4(run / "samples/step_4/000_a_cat.mp4")[0].shape == (3, 9, 32, 64)


@pytest.mark.slow
def test_clips_in_buckets_keep_their_own_first_frames(release, clips, tmp_path):
    model, out = release("wan21-i2v"), tmp_path / "prepared"
    argv = ["prepare", "videos", clips, out, "--encode", model, "--buckets", "--size=48"]
    app(list(map(str, [*argv, "--frames=5"])), standalone_mode=False)
    data = PreparedVideos(out)
    rows = [data.read([index]) for index in range(len(data))]
    assert len(data.shapes) == 2 and all(r.cond[LATENTS].shape == r.x.shape for r in rows)
    for each in rows:
        assert_close(each.cond[LATENTS][:, :, 0], each.x[:, :, 0])
    run = train(*arguments("flow", model, out, "generate.frames=9"))
    assert read_mp4(next(run.glob("samples/step_4/*.mp4")))[0].shape[1] == 9


def test_the_digits_captions_hide_the_digit_and_their_splits_share_none():
    splits = get_datasets(compose(["dset=moving_digits_i2v"]).cfg)
    assert len(set(splits["train"].captions(list(range(200))))) == 4
    source = splits["train"].source
    digits = [
        set((view.source.indices[view.indices] // 24).tolist())
        for view in (splits["valid"], splits["evaluate"])
    ]
    trained = set((splits["train"].indices // 24).tolist())
    assert len(source) == 24 * 1797 and not overlap(splits["train"], splits["evaluate"])
    assert not (trained & digits[0] or trained & digits[1] or digits[0] & digits[1])


@pytest.mark.slow
def test_the_digit_follows_the_picture_and_not_a_shuffled_one(text_encoder):
    argv = [*SHORT_VIDEO, "dset=moving_digits_i2v", f"model.text_encoder={text_encoder}"]
    argv += ["optim.optimizer=muon", "optim.lr=8e-3", "optim.updates_per_epoch=400"]
    argv += ["dataset.batch_size=32", "flow.shift=3", "sampler.steps=4"]
    scores = history(train(*argv, "dataset.evaluate.num_samples=200"))[-1]["evaluate"]
    assert scores["digit_last"] > 0.7 and scores["shuffled/digit_last"] < 0.2
