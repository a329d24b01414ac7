"""No command overwrites its inputs, replaces a file unsaid, or removes what it did not write."""

import os
import shutil
from pathlib import Path

import pytest
import soundfile
import torch
from PIL import Image
from support import solver_arguments

import stillhouse
from stillhouse.base import files
from stillhouse.base.errors import UserError
from stillhouse.cards.references import resolve
from stillhouse.cli.report import write_report
from stillhouse.cli.sample import write_samples
from stillhouse.exporting.folder import export


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return folder


def sample(ref, output, prompts=(), count=1, **options):
    write_samples(str(ref), list(prompts), count, Path(output), {}, options)


@pytest.mark.parametrize("flag", ["audio_prompt", "melody", "voice"])
@pytest.mark.parametrize(
    "output",
    ["take_2.wav", "new/../take_2.wav", "~/take_2.wav", "soft.wav", "hard.wav", "take.wav"],
)
def test_a_sound_is_not_overwritten_by_any_name(flag, output, here, monkeypatch):
    monkeypatch.setenv("HOME", str(here))
    (take := Path("take_2.wav")).write_bytes(b"mine")
    Path("soft.wav").symlink_to(take)
    Path("hard.wav").hardlink_to(take)
    with pytest.raises(UserError, match=r"would overwrite take_2\.wav"):
        sample("a model that is never looked for", output, ["a", "b"], **{flag: take})
    assert take.read_bytes() == b"mine"


def test_a_models_files_are_not_overwritten(teacher):
    run = shutil.copytree(teacher, Path("run"))
    shutil.copy(resolve(run).weights, "weights.png")
    card = stillhouse.create_model_card(run)
    stillhouse.save_model_card(card.with_paths(lambda _: "weights.png"), "card.yaml")
    with pytest.raises(UserError, match=r"would overwrite .*weights\.png"):
        sample("card.yaml", "weights.png", ["7"])
    Path("page.html").symlink_to(run / "history.json")
    with pytest.raises(UserError, match=r"would overwrite .*history\.json"):
        write_report(["run"], None, Path("page.html"))


def test_replaced_files_are_named(finished, lm_parts, capsys):
    run = finished(*solver_arguments("musicgen", lm_parts))
    for name in ("a_2.wav", "a_4.wav"):
        Path(name).write_bytes(b"old")
    capsys.readouterr()
    sample(run, "a.wav", ["tone"], 3, duration=0.1)
    out, err = capsys.readouterr()
    assert out.split() == ["a.wav", "a_2.wav", "a_3.wav"]
    assert [line for line in err.splitlines() if "Replaced" in line] == ["Replaced a_2.wav."]
    assert soundfile.info("a_2.wav").duration == 0.1 and Path("a_4.wav").read_bytes() == b"old"


def test_a_picture_that_fails_leaves_the_old_one(teacher, monkeypatch, capsys):
    def fail(picture, path, kind):
        path.write_bytes(b"half")
        raise OSError("The disk is full.")

    (old := Path("x" * 250 + ".png")).write_bytes(b"old")
    monkeypatch.setattr(Image.Image, "save", fail)
    with pytest.raises(OSError, match="full"):
        sample(teacher, old, ["7"])
    assert list(Path().iterdir()) == [old] and old.read_bytes() == b"old"
    assert "Replaced" not in capsys.readouterr().err


@pytest.mark.parametrize("out", [".", "../here", "../link", "new/.."])
def test_an_export_fills_an_empty_folder_and_keeps_it(out, teacher, here):
    (here.parent / "link").symlink_to(here)
    (theirs := here.parent / ".here.partial").mkdir()
    inode = here.stat().st_ino
    export(resolve(teacher), Path(out))
    assert here.stat().st_ino == inode and theirs.is_dir()
    assert sorted(os.listdir()) == ["README.md", "model.safetensors", "model_card.yaml"]  # noqa: PTH208
    assert torch.equal(*(stillhouse.load(each).generate("7") for each in (".", teacher)))


@pytest.mark.parametrize(("out", "held"), [(".", ".notes"), ("..", "here"), (".notes", "a file")])
def test_an_export_refuses_a_place_that_holds_anything(out, held, teacher):
    Path(".notes").write_text("mine")
    with pytest.raises(UserError, match=held):
        export(resolve(teacher), Path(out))
    assert Path(".notes").read_text() == "mine"


def test_a_folder_has_one_writer_and_keeps_what_arrives_meanwhile(here):
    with pytest.raises(UserError, match="not empty"), files.appearing(here) as partial:
        (partial / "README.md").write_text("ours")
        with pytest.raises(UserError, match="Another process"), files.appearing(here):
            pass
        assert (partial / "README.md").exists()
        (here / "README.md").write_text("theirs")
    assert [path.read_text() for path in here.iterdir()] == ["theirs"]

    (here / "README.md").unlink()
    (partial / "left by a kill").mkdir(parents=True)
    files.check_vacant(here)
    with files.appearing(here):
        pass
    assert not list(here.iterdir())
