"""`stillhouse prepare images`, and training on what it writes."""

import shutil
import unicodedata

import numpy as np
import pytest
import torch
from commands import STILLHOUSE
from PIL import Image
from support import card, train
from toys import COLOURS, clip, write_pictures

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.builders.datasets import get_datasets
from stillhouse.config.compose import compose
from stillhouse.data.picture_files import read_picture
from stillhouse.data.prepared import PreparedImages
from stillhouse.data.sources.media import PICTURES, Choices
from stillhouse.data.sources.search import find_media
from stillhouse.preparing import images as prepare
from stillhouse.preparing.images import prepare_images


def pictures(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (5, 4), "red").save(folder / name, "PNG")
    return folder


def found(folder, labels=None):
    media = find_media(folder, PICTURES, Choices(labels))
    media.skips.report(None)
    return media.labels, [picture.text for picture in media.files]


def test_colour_modes_alpha_and_rotation(tmp_path):
    def corner(image, name, **options):
        image.save(tmp_path / name, **options)
        return read_picture(tmp_path / name, 8, pad=False).pixels[:, 0, 0].tolist()

    assert corner(Image.new("RGBA", (9, 30), (0, 0, 255, 0)), "clear.png") == [255] * 3
    assert corner(Image.new("LA", (9, 9), (0, 51)), "faint.png") == [204] * 3
    assert corner(Image.new("P", (9, 9), 0), "palette.gif", transparency=0) == [255] * 3
    assert corner(Image.new("1", (3, 3), 1), "bits.bmp") == [255] * 3
    assert corner(Image.new("CMYK", (9, 9), (0, 255, 255, 0)), "print.tif") == [255, 0, 0]
    assert corner(Image.fromarray(np.full((9, 9), 32896, np.uint16)), "deep.png") == [128] * 3
    lying, exif = Image.new("L", (16, 16), 0), Image.Exif()
    lying.paste(255, (0, 8, 8, 16))  # bottom left, which a quarter turn clockwise takes to the top
    exif[0x0112] = 6
    assert min(corner(lying, "phone.jpg", exif=exif)) > 240
    Image.new("L", (16, 4), 0).save(tmp_path / "wide.png")
    assert read_picture(tmp_path / "wide.png", 8, pad=True).pixels[0, :, 4].tolist()[::3] == [
        255,
        0,
        255,
    ]


def test_subfolders_are_classes_and_other_files_are_named(tmp_path, caplog):
    pictures(tmp_path, "cats/a.PNG", "собаки/deep/b.JPG", "loose.png", ".git/c.png", "cats/._a.PNG")
    (tmp_path / "cats/notes.pdf").touch()
    assert found(tmp_path) == ("classes", ["cats", "собаки"])
    assert "loose.png" in caplog.text and "notes.pdf" in caplog.text and "._a" not in caplog.text
    assert found(tmp_path, "none") == ("none", [""] * 3)


def test_splits_are_not_classes(tmp_path):
    assert found(pictures(tmp_path, "train/cat/a.png", "train/dog/b.png"))[1] == ["cat", "dog"]
    assert found(pictures(tmp_path, "Test/cat/c.png"))[1] == ["cat", "cat", "dog"]


def test_sibling_captions(tmp_path, caplog):
    pictures(tmp_path, "a/one.v2.png", "a/two.png", "b/three.png", "b/x.png")
    (tmp_path / "a/one.v2.TXT").write_bytes("\ufeffA café,\r\nat night\r\n\r\n".encode())
    (tmp_path / "a/two.png.txt").write_bytes("犬".encode("utf-16"))
    (tmp_path / "b/three.txt").write_text("A frog.\nde.utf8=Ein Frosch.\nca@valencia.utf8=Una.\n")
    assert found(tmp_path) == ("captions", ["A café, at night", "犬", "A frog.", ""])
    assert "x.png has no caption" in caplog.text
    (tmp_path / "b/x.txt").write_bytes("café".encode("cp1252"))
    with pytest.raises(UserError, match=r"x\.txt, line 1 is not UTF-8"):
        found(tmp_path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", 'file_name,text\nsub/é.png,"a, ""b"""\nz.png,007\n'),
        ("metadata.tsv", "\n" * 25 + 'file_name\ttext\nsub/é.png\ta, "b"\nz.png\t007\n'),
        (
            "metadata.json",
            '[{"file": "sub/é.png", "text": "a, \\"b\\""}, {"file": "z.png", "text": "007"}]',
        ),
        (
            "Metadata.CSV",
            '\ufeffsep=;\r\nCaption;File Name;\r\n\r\n"a, ""b""";sub\\é.png;\r\n007;./Z.PNG',
        ),
        (
            "metadata.jsonl",
            '\ufeff{"file_name": "sub/é.png", "prompt": "a, \\"b\\""}\r\n\r\n'
            '{"file_name": "z.png", "prompt": "007"}',
        ),
    ],
)
def test_tables_as_people_save_them(tmp_path, name, text):
    pictures(tmp_path, unicodedata.normalize("NFD", "sub/é.png"), "z.png")
    (tmp_path / name).write_bytes(text.encode())
    assert found(tmp_path) == ("captions", ['a, "b"', "007"])


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("metadata.csv", "file_name,text", "has no rows"),
        ("metadata.csv", "\nfile_name,Text,text\na.png,x,y", "line 2: two columns are named text"),
        (
            "metadata.csv",
            "file_name,title\na.png,x",
            "no column such as text or caption. It has: title",
        ),
        ("metadata.csv", "file_name,text\n\na.png,a cat, asleep", "line 3: more cells"),
        ("metadata.csv", 'file_name,text\na.png,"a cat\nb.png,a dog', "line 2: a quote"),
        ("metadata.csv", "file_name,label\na.png,x\na.png,y", "line 3 gives a.png a second"),
        (
            "metadata.csv",
            "file_name,text\ngone.png,x",
            "names no picture that is there, such as .gone",
        ),
        ("metadata.jsonl", '{"file_name": "a.png", "text": "x"}\n{"file', "line 2 is not"),
    ],
)
def test_a_broken_table_is_named(tmp_path, name, text, says):
    (pictures(tmp_path, "a.png") / name).write_text(text)
    with pytest.raises(UserError, match=says):
        found(tmp_path)


def test_a_caption_keeps_its_quotation_beside_metadata_of_another_kind(tmp_path):
    (pictures(tmp_path, "a.png") / "metadata.json").write_text('{"source": "a museum"}')
    (tmp_path / "metadata.tsv").write_text('file_name\ttext\na.png\t"Starry Night" by Van Gogh')
    assert found(tmp_path) == ("captions", ['"Starry Night" by Van Gogh'])


def test_it_goes_on_after_a_kill_and_names_what_it_cannot_read(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(prepare, "SHARD_ROWS", 4)
    source = write_pictures(tmp_path / "source", 14)
    (source / "00002.png").write_bytes((source / "00002.png").read_bytes()[:200])
    (source / "00013.png").write_text("<html>")
    prepare_images(source, tmp_path / "whole", 8)

    def die(done, total):
        if done == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prepare_images(source, tmp_path / "out", 8, progress=die)
    with pytest.raises(UserError, match="unfinished"):
        PreparedImages(tmp_path / "out")
    with pytest.raises(UserError, match="another size"):
        prepare_images(source, tmp_path / "out", 16)
    first = (tmp_path / "out/shard_000000.safetensors").stat().st_ino
    caplog.clear()
    assert prepare_images(source, tmp_path / "out", 8).kept == 12
    assert (tmp_path / "out/shard_000000.safetensors").stat().st_ino == first
    assert "00002.png" in caplog.text and "00013.png" in caplog.text
    ours, theirs = (PreparedImages(tmp_path / name) for name in ("out", "whole"))
    assert ours.fingerprint() == theirs.fingerprint()
    rows = ours.read([2, 0])
    assert rows.cond == ["a red square!", "a red square"]
    assert ((rows.x.mean((0, 2, 3)) + 1) * 127.5).tolist() == pytest.approx(COLOURS["red"], abs=4)
    with pytest.raises(UserError, match="not empty"):
        prepare_images(source, source, 8)


def test_a_large_set_holds_some_out(tmp_path, monkeypatch):
    monkeypatch.setattr("stillhouse.builders.datasets._ENOUGH_TO_HOLD_OUT", 24)
    prepare_images(write_pictures(tmp_path / "source", 36), tmp_path / "out", 4)
    splits = get_datasets(compose(["dset=images", f"datasource.train={tmp_path}/out"]).cfg)
    assert len(splits["valid"]) == 3
    assert sorted([*splits["train"].indices, *splits["valid"].indices]) == list(range(36))


QUICK = ["dset=images", "score.features=pixels", "model.depth=1", "sampler.steps=8"]


@pytest.mark.slow
def test_a_fresh_model_learns_what_its_captions_say(tmp_path):
    """The control is chance, which is 0.5 for `match`."""
    for part in clip():
        part.save_pretrained(tmp_path / "clip")
    prepare_images(write_pictures(tmp_path / "source", 30), tmp_path / "out", 4)
    run = train(
        *(*QUICK, f"datasource.train={tmp_path}/out", f"model.text_encoder={tmp_path}/clip"),
        *("optim.max_updates=300", "optim.lr=5e-3", "generate.prompts=[a red square,犬]"),
    )
    assert card(run)["scores"]["evaluate"]["match"] > 0.75
    shutil.rmtree(tmp_path / "clip")
    images = stillhouse.load(run).generate([f"a {name} square" for name in COLOURS])
    assert images.mean((2, 3)).argmax(dim=1).tolist() == [0, 1, 2]


@pytest.mark.parametrize(("labels", "prompts"), [("classes", ["b", "a"]), ("none", 2)])
def test_classes_or_nothing_train_with_no_other_setting(tmp_path, labels, prompts):
    source = pictures(tmp_path / "source", "a/1.png", "a/2.png", "b/1.png")
    prepare_images(source, tmp_path / "out", 6, choices=Choices(labels))
    argv = [*QUICK, f"datasource.train={tmp_path}/out", "optim.max_updates=2"]
    run = train(*argv, "dataset.num_workers=1" if labels == "none" else "seed=0")
    assert stillhouse.load(run).generate(prompts).shape == (2, 3, 6, 6)


def test_the_command_encodes_and_a_fresh_model_trains_on_that(pipeline, start, tmp_path):
    write_pictures(tmp_path / "мои фото")
    command = [*STILLHOUSE, "prepare", "images", "мои фото", "out"]
    output = start(*command, "--encode", f"//pretrained/{pipeline('sd')}").succeed()
    assert "12/12 pictures" in output and "12 images of 16x16" in output
    run = train(*QUICK, f"datasource.train={tmp_path}/out", "optim.max_updates=2")
    images = stillhouse.load(run).generate(["a cat"], guidance=2)
    assert images.shape == (1, 3, 16, 16) and torch.isfinite(images).all()
