"""`prepare --buckets`, and `prepare images --height --width`."""

import json
import math
import shutil

import numpy as np
import pytest
import torch
from clips import clock, write_clip
from hypothesis import given
from hypothesis import strategies as st
from mixed import command, write_pictures
from PIL import Image

from stillhouse.base.errors import UserError
from stillhouse.data.buckets import bucket_lengths, bucket_sides
from stillhouse.data.prepared import PreparedImages, shard_path
from stillhouse.data.prepared_videos import PreparedVideos
from stillhouse.preparing import images


def shapes_of(data):
    return [tuple(data.read([index]).x.shape[2:]) for index in range(len(data))]


@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 8, 16, 64]))
def test_buckets_are_few_and_keep_the_area_and_the_multiple(rows, columns, multiple):
    size = rows * multiple, columns * multiple
    sides = bucket_sides(size, multiple)
    assert size in sides and len(sides) <= 16
    for height, width in sides:
        assert height % multiple == width % multiple == 0 and (width, height) in sides
        assert 0.75 <= height * width / math.prod(size) <= 1.125


def test_lengths_suit_a_vae():
    assert bucket_lengths(81, 4) == bucket_lengths(81) == (81, 65, 49, 33, 17)
    assert bucket_lengths(25, 8) == (25, 17, 9) and bucket_lengths(1) == (1,)


def test_pictures_keep_their_upright_shape(tmp_path, capsys):
    source = write_pictures(tmp_path / "in", [(100, 100), (90, 160), (20, 900), (4, 3)])
    turned, exif = np.zeros((100, 200, 3), np.uint8), Image.Exif()
    turned[:, :100], exif[0x0112] = 255, 6  # its left half is shown on top
    Image.fromarray(turned).save(source / "04.jpg", exif=exif)
    (source / "02a.png").write_text("no picture")
    command("prepare", "images", source, tmp_path / "out", "--buckets", "--size", 64)
    data, said = PreparedImages(tmp_path / "out"), capsys.readouterr()
    assert shapes_of(data) == [(64, 64), (48, 88), (32, 128), (72, 56), (96, 48)]
    assert [data.shape_of(index)[1:] for index in range(5)] == shapes_of(data)
    x = data.read([4]).x
    assert x[..., :40, :].min() > 0.9 and x[..., 56:, :].max() < -0.9
    rows = [line.split() for line in said.out.splitlines()]
    assert ["32x128", "1", "02.png"] in rows and ["96x48", "1", "04.jpg"] in rows
    assert "03.png 18.7 times" in said.out + said.err


def test_height_and_width_give_one_shape(pictures, tmp_path, capsys):
    command("prepare", "images", pictures, tmp_path / "a", "--height=8", "--width=24", "--size=9")
    assert "--size has no effect" in capsys.readouterr().err
    data = PreparedImages(tmp_path / "a")
    assert data.buckets is None and data.read([0, 10]).x.shape == (2, 3, 8, 24)
    command("prepare", "images", pictures, tmp_path / "b", "--size", 8)
    index = json.loads((tmp_path / "b" / "dataset.json").read_text())
    assert (index["format_version"], index["size"], data.index.format_version) == (2, 8, 3)
    assert "buckets" not in index


def test_preparing_goes_on_after_a_kill_and_with_more_files(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "SHARD_ROWS", 4)
    source, out = shutil.copytree(pictures, tmp_path / "in"), tmp_path / "out"
    command("prepare", "images", source, out, "--buckets")
    whole = PreparedImages(out).fingerprint()
    shard_path(out, 1).unlink()
    command("prepare", "images", source, out, "--buckets")
    assert PreparedImages(out).fingerprint() == whole
    Image.new("RGB", (400, 100)).save(source / "00 new.png")
    command("prepare", "images", source, out, "--buckets")
    assert shapes_of(PreparedImages(out))[-2:] == [(56, 20), (16, 64)]
    with pytest.raises(UserError, match="prepared with --buckets"):
        command("prepare", "images", source, out)


def test_clips_keep_their_shape_and_length(tmp_path):
    write_clip(tmp_path / "in" / "a.mp4", clock(8, 2.5, (36, 64)), 8)
    write_clip(tmp_path / "in" / "b.mp4", clock(16, 1.25, (36, 64)), 16, rotation=90)
    write_clip(tmp_path / "in" / "c.mp4", clock(8, 0.625, (32, 32)), 8)
    write_clip(tmp_path / "in" / "d.mp4", clock(8, 0.25, (32, 32)), 8)  # too brief for any
    command("prepare", "videos", tmp_path / "in", tmp_path / "out", "--buckets", "--frames", 17)
    data = PreparedVideos(tmp_path / "out")
    assert shapes_of(data) == [(17, 24, 44), (9, 44, 24), (5, 32, 32)]
    seconds = (data.read([1]).x[0].mean(dim=(0, 2, 3)) + 1) * 1.275
    torch.testing.assert_close(seconds, torch.arange(9) / 8, atol=0.03, rtol=0)
    assert "d.mp4" in (tmp_path / "out" / "skipped.txt").read_text()


def test_cutting_clips_joins_their_buckets(bucketed):
    assert len(PreparedVideos(bucketed["videos"]).shapes) == 3
    assert PreparedVideos(bucketed["videos"], 5).shapes == ((3, 5, 12, 20), (3, 5, 16, 16))


def test_flags_that_do_not_apply_are_refused(pictures, tmp_path):
    (prompts := tmp_path / "prompts.txt").write_text("a cat\n")
    for kind, source, named in (("audio", pictures, "--buckets"), ("images", prompts, "no size")):
        with pytest.raises(UserError, match=named):
            command("prepare", kind, source, tmp_path / "out", "--buckets")


def test_a_table_whose_pictures_are_gone_is_no_list_of_prompts_unless_asked(tmp_path):
    (table := tmp_path / "metadata.csv").write_text("file_name,text\nimg/a.PNG,a cat\n")
    with pytest.raises(UserError, match=r"line 2 names 'img/a\.PNG'.*--text-column"):
        command("prepare", "images", table, tmp_path / "out")
    command("prepare", "images", table, tmp_path / "out", "--text-column", "text")
    assert PreparedImages(tmp_path / "out").captions([0]) == ["a cat"]
