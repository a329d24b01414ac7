"""Runs the manual's commands, page by page, on untidy files and at a tiny size."""

import json
import re
import shlex
import shutil
import string
from pathlib import Path

import pytest
import typer
from audio.musicgens import write_musicgen
from clips import write_clips
from sounds import sine, write_sound
from speech.corpora import write_backbone
from support import REPO, train
from toys import write_pictures, write_pipeline

import stillhouse
from stillhouse.base.schema import flatten, merged
from stillhouse.cli import app
from stillhouse.config import compose as composing
from stillhouse.launch.sweeps import find_explorer

PAGES = [REPO / "README.md", *sorted((REPO / "docs").rglob("*.md"))]
HOW_TOS = ("running", "images", "video", "audio", "music", "sound-flows", "speech", "reports")
# Where a config has these keys and they are set, they get these values. So do its parents'.
TINY = {
    **{"optim.epochs": 1, "optim.updates_per_epoch": 2, "optim.accumulate": 1, "device": "cpu"},
    **{"dataset.batch_size": 2, "sampler.steps": 2, "dataset.segment_duration": 0.2},
    **{f"dataset.{split}.num_samples": 2 for split in ("valid", "evaluate", "generate")},
    **{f"dataset.{split}.segment_duration": 0.2 for split in ("valid", "evaluate", "generate")},
    **{"model.width": 24, "model.depth": 1, "model.heads": 2, "rvq.kmeans_iters": 1},
    **{"score.features": "pixels", "processor.num_samples": 4, "autocast": False},
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    """As a shell would split them. The variables are the page's own."""
    variables = {}
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        words = shlex.split(string.Template(line).safe_substitute(variables), comments=True)
        while words and re.match(r"[A-Z_]+=", words[0]):
            variables.update([words.pop(0).split("=", 1)])
        yield from filter(None, [words])


@pytest.fixture
def tiny(monkeypatch, text_encoder):
    whole, small = composing._compose_groups, TINY | {"model.text_encoder": str(text_encoder)}

    def groups(chosen):
        tree, choices = whole(chosen)
        for key, value in flatten(tree).items():
            unlimited = key.endswith("num_samples") and key in small
            if key in small and (value is not None or unlimited):
                value = small[key]
                for part in reversed(key.split(".")):
                    value = {part: value}
                tree = merged(tree, value)
        return tree, choices

    monkeypatch.setattr(composing, "_compose_groups", groups)
    monkeypatch.setitem(stillhouse.builders.audio.datasets.LETTERS, "train", 40)


def write_sounds(folder):
    names = ["Übung (1).WAV", "два.flac", "sub folder/three.mp3", "four.ogg"]
    for n, name in enumerate(names):
        write_sound(folder / name, sine(200 + 90 * n, 1, rate := (8000, 22050)[n % 2]), rate)
        (folder / name).with_suffix(".txt").write_bytes(f"\ufefftone <{n}>\r\n\r\n".encode())
    (folder / "broken.wav").write_text("no sound")
    return folder


@pytest.fixture
def stand_ins(tmp_path, text_encoder):
    """For what a page leaves to its reader. Each is made when a command names it."""

    def saved(write, name, *arguments):
        return lambda: (write(tmp_path / name, *arguments), str(tmp_path / name))[1]

    (tmp_path / "prompts.txt").write_bytes("\ufeffa cat\r\n\r\nein Bär\r\n".encode())
    return {
        "~/photos": saved(write_pictures, "my photos"),
        "~/clips": saved(write_clips, "my clips", 2),
        **{f"~/{name}": saved(write_sounds, name) for name in ("recordings", "songs", "voice")},
        "in.mp3": lambda: str(write_sound(tmp_path / "in.mp3", sine(300, 1, 16000), 16000)),
        "HUB_ID_OR_FOLDER": saved(lambda folder: write_pipeline("sd", folder), "pipeline"),
        "//pretrained/Wan-AI/Wan2.1-T2V-1.3B-Diffusers": lambda: "toy-wan",
        "//pretrained/stabilityai/stable-audio-open-1.0": lambda: "toy-stable-audio",
        "facebook/musicgen-small": saved(write_musicgen, "musicgen", text_encoder),
        "Qwen/Qwen3-0.6B": saved(write_backbone, "backbone"),
    }


def needs_more_than_a_test(words):
    """GPUs, SLURM or the network, or other tests run it."""
    return (
        words[:2] not in (["dora", "run"], *(["stillhouse", name] for name in RUN_HERE))
        or "-d" in words
        or "dset=fashion_mnist" in words
    )


RUN_HERE = ("prepare", "sample", "export", "report", "prune", "encode", "decode")


@pytest.mark.slow_except(name=[name for name in HOW_TOS if name != "sound-flows"])
@pytest.mark.parametrize("name", HOW_TOS)
def test_a_how_to_works_from_top_to_bottom(name, tiny, stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page, made, runs = REPO / "docs" / f"{name}.md", {}, []
    for words in commands(page):
        if words[:4] == ["stillhouse", "grid", "quick", "--local"]:
            train("solver=dmd", "dset=debug", "dmd.steps=[1000,500]")  # one of its runs
        if needs_more_than_a_test(words):
            continue
        for key, make in stand_ins.items():
            if any(key in word for word in words):
                made[key] = made.get(key) or make()
                words = [word.replace(key, made[key]) for word in words]
        for key in ("SIGNATURE", "OTHER"):
            words = [word.replace(key, runs[-1].name) if runs else word for word in words]
        if words[0] == "dora":
            runs.append(train(*words[2:]))
            assert "data:" in (runs[-1] / "report.html").read_text().partition("<body>")[2]
            continue
        small = ["--size", "32", "--frames", "5"] if words[1:3] == ["prepare", "videos"] else []
        app([*words[1:], *small], standalone_mode=False)
        if "-o" in words:
            assert Path(words[words.index("-o") + 1]).stat().st_size > 100
        if words[1] == "export":
            exported = words[3]
    assert runs
    if name not in ("running", "reports"):
        shutil.rmtree(tmp_path / "outputs")  # an export holds all that it needs
        assert stillhouse.load(exported).card.step > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_command_is_one_that_we_take(page, home):
    if "STILLHOUSE_HOME=$PWD/examples/home" in page.read_text():
        shutil.copytree(REPO / "examples" / "home", home, dirs_exist_ok=True)
    for text in blocks(page, "yaml"):
        if named := re.search(r"# \$STILLHOUSE_HOME/(\S+yaml)", text):
            (home / named[1]).parent.mkdir()
            (home / named[1]).write_text(text)
    group, targets = typer.main.get_command(app), (REPO / "Makefile").read_text()
    inline = [shlex.split(text) for text in re.findall(r"`(dora run [^`…]*)`", page.read_text())]
    for words in (*commands(page), *inline):
        if words[0] == "make":
            assert f"\n{words[1]}:" in targets
        elif words[0] == "stillhouse":
            group.commands[words[1]].make_context(words[1], words[2:])
        if words[1:2] == ["grid"]:
            find_explorer(words[2])
        elif words[1:2] in (["run"], ["fetch"], ["plan"]) or words[0] == "torchrun":
            composing.compose([word for word in words if "=" in word])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            slugs = {re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles}
            assert anchor in slugs, f"{target}#{anchor}"


def test_the_example_job_runs(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (text,) = blocks(REPO / "docs" / "jobs.md", "yaml")
    text = re.sub(r"Wan-AI\S+", "toy-wan", text).replace("num_gpus: 8", "max_train_steps: 2")
    Path("job.yaml").write_text(text)
    Path("prompts.txt").write_text("a cat\n")
    clips = write_clips(tmp_path / "clips", 2)
    small = ["--encode", "toy-wan", "--size", "32", "--frames", "5"]
    app(["prepare", "videos", str(clips), "prepared", *small], standalone_mode=False)
    capsys.readouterr()
    app(["job", "job.yaml", "--dry-run"], standalone_mode=False)
    overrides = shlex.split(capsys.readouterr().out)[2:]
    run = train(*overrides, "logging.log_wandb=false", "dataset.batch_size=2", "generate.frames=5")
    assert (
        json.loads((run / "samples" / "step_2" / "captions.json").read_text())[0]["caption"]
        == "a cat"
    )
    assert (run / "report.html").read_text().count(
        "<video"
    ) == 2  # the teacher's, and the student's
