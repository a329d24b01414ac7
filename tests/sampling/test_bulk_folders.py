"""A folder of samples is filled in parts and after kills, and never mixed or overwritten."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import yaml
from commands import STILLHOUSE
from folders import alike, rows_of, sample, samples_in, state_of, values_of
from support import REPO

from stillhouse.base import files
from stillhouse.base.errors import UserError
from stillhouse.modalities.image import Images
from stillhouse.pipelines.sample_folder import SampleFolder

TWO = ["--prompt", 7, "--prompt", 3, "--count", 2]


def after_first_call(monkeypatch, owner, name, action):
    """Run `action` once, when the first call of a method has returned."""
    method = getattr(owner, name)

    def interrupted(*arguments):
        monkeypatch.setattr(owner, name, method)
        result = method(*arguments)
        action()
        return result

    monkeypatch.setattr(owner, name, interrupted)


def test_parts_run_at_once_and_go_on_after_a_kill(teacher, start, here, capsys):
    command = [teacher, "--count", 160, "--batch-size", 1, "-o", "out/"]
    parts = [start(*STILLHOUSE, "sample", *command, "--part", f"{n}/2", cwd=here) for n in (0, 1)]
    parts[0].until(Path("out/00000_0_0002.png").exists)
    parts[0].kill()
    parts[1].succeed()
    before = {path: state for path, state in state_of("out").items() if path.suffix == ".png"}
    assert 80 < len(before) < 160
    Path("out/.00000_0_0004.png.0123abcd.partial").write_bytes(b"half")
    Path("out/.mine.png.0123abcd.partial").write_bytes(b"mine")

    sample(*command, "--part", "0/2")
    assert f"made {160 - len(before)} sample(s), and kept" in capsys.readouterr().out
    assert before.items() < state_of("out").items()
    assert [path.name for path in Path("out").glob(".*png*")] == [".mine.png.0123abcd.partial"]
    sample(*command[:-1], "whole/")
    assert rows_of("out") == rows_of("whole") and len(rows_of("out")) == 160
    for row in rows_of("out"):
        assert Path("out", row["file"]).read_bytes() == Path("whole", row["file"]).read_bytes()


def test_a_part_that_ends_beside_another_leaves_a_whole_listing(teacher, monkeypatch):
    def other_part():
        sample(teacher, *TWO, "--part", "1/2", "-o", "out/")

    def before_the_last_listing(folder):
        monkeypatch.undo()
        after_first_call(monkeypatch, SampleFolder, "made", other_part)
        return folder.write_listing()

    with monkeypatch.context() as monkeypatch:
        monkeypatch.setattr(SampleFolder, "write_listing", before_the_last_listing)
        sample(teacher, *TWO, "--part", "0/2", "-o", "out/")
    assert len(rows_of("out")) == 4


def test_of_two_commands_that_start_together_one_is_refused(teacher, monkeypatch):
    def rival():
        sample(teacher, *TWO, "--steps", 1, "--part", "1/2", "-o", "out/")

    def create_after_the_rival(path, text, create=files.create_text):
        monkeypatch.setattr(files, "create_text", create)
        rival()
        return create(path, text)

    monkeypatch.setattr(files, "create_text", create_after_the_rival)
    with pytest.raises(UserError, match="--steps was 1, and is not given"):
        sample(teacher, *TWO, "--part", "0/2", "-o", "out/")
    assert [row["steps"] for row in rows_of("out")] == [1, 1]
    assert len(list(Path("out").glob("*.png"))) == 2


def test_a_command_stops_when_another_takes_its_folder(teacher, monkeypatch):
    def rival():
        sample(teacher, "--prompt", 7, "--prompt", 5, "--names", "geneval", "-o", "out/")

    after_first_call(monkeypatch, Images, "save", rival)
    with pytest.raises(UserError, match="Another command"):
        sample(teacher, *TWO[:4], "--names", "geneval", "--batch-size", 1, "-o", "out/")
    assert [row["prompt"] for row in rows_of("out")] == ["7", "5"]


@pytest.mark.parametrize(
    ("argv", "problem"),
    [
        ([*TWO, "--guidance", 2], "--guidance was not given, and is 2.0"),
        ([*TWO, "--seed", 1], "--seed was not given, and is 1"),
        ([*TWO, "--dtype", "float64"], "--dtype was float32, and is float64"),
        ([*TWO, "--names", "vbench"], "--names was not given"),
        ([*TWO, "--step", 40], "another model"),
        (TWO[:4], "would not make, such as 00000_7_0001.png"),
        (TWO[2:], "would not make, such as 00000_7_0000.png"),
    ],
)
def test_other_samples_are_not_mixed_in(argv, problem, teacher):
    sample(teacher, *TWO, "--step", 80, "-o", "out/")
    before = state_of("out")
    with pytest.raises(UserError, match=problem):
        sample(teacher, *argv, *["--step", 80] * ("--step" not in argv), "-o", "out/")
    assert state_of("out") == before


def test_a_model_is_known_by_its_weights_and_card_and_not_its_place(teacher, capsys):
    sample(teacher, *TWO, "-o", "out/")
    card = shutil.copytree(teacher, Path("moved")) / "model_card.yaml"
    sample("moved", *TWO, "-o", "out/")
    assert "made 0 sample(s), and kept 4" in capsys.readouterr().out
    data = yaml.safe_load(card.read_text())
    card.write_text(yaml.safe_dump(data | {"sampler": {"steps": 1}}))
    with pytest.raises(UserError, match="another model"):
        sample("moved", *TWO, "-o", "out/")
    for path in Path("out").glob("[!.]*"):  # as `rm out/*` does
        path.unlink()
    sample("moved", *TWO, "-o", "out/")
    assert len(samples_in("out")) == 4


def test_more_prompts_and_a_higher_count_add_to_a_folder(teacher):
    sample(teacher, *TWO, "--prompt", 7, "-o", "out/")
    before = {path: state for path, state in state_of("out").items() if path.suffix == ".png"}
    for folder in ("out/", "fresh/"):
        sample(teacher, *TWO[:4], "--prompt", 7, "--prompt", 1, "--count", 3, "-o", folder)
    assert before.items() < state_of("out").items() and rows_of("out") == rows_of("fresh")
    fresh = samples_in("fresh")
    assert len(fresh) == 12 and all(alike(fresh[k], x) for k, x in samples_in("out").items())


@pytest.mark.parametrize(
    "name", ["samples.jsonl", "00001/samples/0001.png", "00000/metadata.jsonl"]
)
def test_a_users_file_is_not_overwritten(name, teacher):
    (mine := Path("out", name)).parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(UserError, match=f"already has {name}, which this command did not write"):
        sample(teacher, *TWO, "--names", "geneval", "-o", "out")
    assert list(state_of("out")) == [mine] and mine.read_text() == "mine"


def test_a_users_other_files_and_edits_are_kept(teacher, caplog):
    Path("mine.PNG").write_text("mine")
    sample(teacher, *TWO, "-o", ".")
    assert "also holds mine.PNG" in caplog.text
    listing = Path("samples.jsonl")
    whole = listing.read_text()
    listing.write_text(edited := whole.replace("}", ', "liked": true}'))
    sample(teacher, *TWO, "-o", ".")
    (kept,) = Path().glob("*.bak")
    assert kept.read_text() == edited and kept.name in caplog.text and listing.read_text() == whole


@pytest.mark.parametrize("output", ["a.png/", "plain", "guidance_1.5", "there.png", "~/a/b/"])
def test_a_folder_is_told_from_a_file(output, teacher, here, monkeypatch):
    monkeypatch.setenv("HOME", str(here))
    Path("there.png").mkdir()
    sample(teacher, "--prompt", 7, "--seed", 1, "--seed", 1, "-o", output)
    assert rows_of(Path(output).expanduser()) == [
        {"file": "00000_7_0000.png", "prompt": "7", "seed": 1}
    ]


@pytest.mark.parametrize(
    ("argv", "problem"),
    [
        ("--prompts-file a.txt -o out.png", "--prompts-file needs a folder"),
        ("--prompt 7 --part 0/2 -o out.jpg", "--part needs a folder"),
        ("--prompt 7 -o a.txt/", "is a file"),
        ("--prompts-file a.txt --batch-size 1 -o out/", r"a\.txt, line 2: Unknown class 'seven'"),
        ("--prompts-file gone.txt -o out/", r"gone\.txt, which is not a file"),
        ("--part 2/2 -o out/", "from 0 to N - 1"),
        ("--height 9 -o out/", "height=9"),
        ("--duration 1 -o out/", "--duration does not apply"),
        (f"--seed {2**63} -o out/", "too large"),
        (
            "--prompt 7 --seed 1 --seed=2 -o out.png",
            "--seed takes one value, and was given '1' and",
        ),
        ("--prompts-file a.txt --prompts-file b.txt -o out/", "--prompts-file takes one value"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(argv, problem, teacher, here):
    Path("a.txt").write_text("7\nseven\n")
    with pytest.raises(UserError, match=problem):
        sample(teacher, *argv.split())
    assert list(here.iterdir()) == [here / "a.txt"]


def test_models_that_need_an_input_say_which(codec, video_teacher):
    with pytest.raises(UserError, match="reconstructs one file"):
        sample(codec, "-o", "out/")
    with pytest.raises(UserError, match="Give a --prompt or a --prompts-file"):
        sample(video_teacher, "-o", "out/")


def test_a_stored_folder_is_continued(capsys):
    stored = REPO / "tests" / "stored" / "v1"
    with tarfile.open(stored / "export_images.tar.xz") as archive:
        archive.extractall()
    shutil.copytree(stored / "samples", "out")
    command = ["export_images", "--prompt", 7, "--steps", 2, "--count", 2, "-o"]
    sample(*command, "out")
    assert "made 1 sample(s), and kept 1" in capsys.readouterr().out
    sample(*command, "fresh")
    assert rows_of("out") == rows_of("fresh") and not list(Path("out").glob("*.bak"))
    assert alike(*(values_of(f"{folder}/00000_7_0000.png") for folder in ("out", "fresh")))

    record = Path("out/.sampling.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 2}))
    with pytest.raises(UserError, match="Upgrade Stillhouse"):
        sample(*command, "out")


def test_the_last_of_a_repeated_option_is_used_with_a_warning(teacher, here, capsys):
    sample(teacher, "--prompt", "7", "-o", "first.png", "--output", "last.png")
    assert "--output takes one value" in capsys.readouterr().err
    assert [path.name for path in Path().glob("*.png")] == ["last.png"]
