"""A sample in a folder depends on its prompt and its seed alone, in every modality."""

import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from folders import alike, rows_of, sample, samples_in, values_of
from plugins.homes import BRIEF
from sounds import sine, write_sound
from support import REPO, solver_arguments
from toys import write_pipeline

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.data.speech.lists import read_speech_list
from stillhouse.sampling.generator import Generator

CAPTIONS = ["a zero moving left", "one", "a nine that moves down, and far"]


@pytest.fixture
def model(request, finished, shared):
    """A model's reference, some prompts, and the flags that keep it short."""
    kind, fixture = request.param, request.getfixturevalue
    if kind in ("teacher", "student"):
        return fixture(kind), ["7", "3", "0"], []
    if kind in ("sd", "ddpm"):
        folder = shared(f"мои модели (1)/{kind}", lambda path: write_pipeline(kind, path))
        return folder, CAPTIONS * (kind == "sd"), ["--steps", 2]
    if kind == "video":
        return fixture("video_teacher"), CAPTIONS, []
    if kind == "causal":
        return finished(*solver_arguments("self_forcing", fixture("video_teacher"))), CAPTIONS, []
    if kind == "music":
        run = finished(*solver_arguments("musicgen", fixture("lm_parts")))
        return run, CAPTIONS, ["--duration", 0.1]
    return finished(*solver_arguments("tts", fixture("codec"))), ["hi", "a cab", "bad"], []


@pytest.fixture
def speaker(finished, codec):
    write_sound(Path("lists/wavs/low voice.wav"), sine(200, 0.2, 8000), 8000)
    write_sound(Path("lists/wavs/high.wav"), sine(700, 0.3, 8000), 8000)
    return finished(*solver_arguments("tts", codec))


@pytest.mark.parametrize(
    "model",
    ["teacher", "student", "sd", "ddpm", "video", "causal", "music", "speech"],
    indirect=True,
)
def test_no_batch_part_or_neighbour_changes_a_sample(model):
    ref, prompts, flags = model
    Path("all.txt").write_text("\n".join(prompts))
    Path("other.txt").write_text("\n".join(prompts[:0:-1]))
    lists = [["--prompts-file", name] * bool(prompts) for name in ("all.txt", "other.txt")]
    sample(ref, *lists[0], *flags, "--count", 3, "-o", "all/")
    for part in ("1/2", "0/2"):
        sample(ref, *lists[1], *flags, "--count", 2, "--part", part, "--batch-size", 1, "-o", "b/")
    whole, some = samples_in("all"), samples_in("b")
    assert (len(whole), len(some)) == ((9, 4) if prompts else (3, 2))
    assert all(alike(whole[key], values) for key, values in some.items())
    assert not any(alike(a, b) for a, b in itertools.combinations(whole.values(), 2))

    row = rows_of("b")[-1]
    one, prompt = Path("one" + Path(row["file"]).suffix), ["--prompt", row["prompt"]]
    sample(ref, *prompt * bool(prompts), "--seed", row["seed"], *flags, "-o", one)
    assert one.read_bytes() == Path("b", row["file"]).read_bytes()


def test_points_are_stored_as_numbers(home, finished):
    shutil.copytree(REPO / "examples" / "home", home, dirs_exist_ok=True)
    sample(run := finished(*BRIEF), "--count", 3, "--seed", 5, "-o", "points")
    assert [(row["prompt"], row["seed"]) for row in rows_of("points")] == [
        ("", s) for s in (5, 6, 7)
    ]
    expected = stillhouse.load(run).generate(1, seed=7)[0].numpy()
    np.testing.assert_allclose(np.load("points/000002.npy"), expected, atol=1e-4)
    with pytest.raises(UserError, match="unconditional"):
        sample(run, "--prompt", "a ring", "-o", "other/")


def test_prompts_share_their_noise_only_when_a_seed_is_given(teacher):
    prompts = ["--prompt", 7, "--prompt", 3, "--prompt", 7, "--count", 2]
    sample(teacher, *prompts, "-o", "own/")
    sample(teacher, *prompts, "--seed", 10, "-o", "given/")
    assert len({row["seed"] for row in rows_of("own")}) == 6
    assert [row["seed"] for row in rows_of("given")] == [10, 12, 10, 11, 11, 13]
    sample(teacher, "--prompts-file", "own/samples.jsonl", "-o", "again")
    own, again = samples_in("own"), samples_in("again")
    assert own.keys() == again.keys() and all(alike(own[key], again[key]) for key in own)


def test_classes_take_turns_in_batches_of_the_size_asked_for(teacher, monkeypatch):
    sizes, call = [], Generator.__call__
    monkeypatch.setattr(Generator, "__call__", lambda *a: sizes.append(len(a[1])) or call(*a))
    monkeypatch.setattr("stillhouse.pipelines.pipeline._MAX_BATCH", 4)
    sample(teacher, "--count", 12, "--batch-size", 5, "-o", "five/")
    sample(teacher, "--count", 6, "-o", "usual/")
    assert sizes == [5, 5, 2, 4, 2]
    assert "".join(row["prompt"] for row in rows_of("five")) == "001123456789"


def test_a_row_sets_its_own_size_and_seed(video_teacher, caplog):
    Path("a.csv").write_text("Prompt;num_frames;Seed;note\none;2;4;x\ntwo;;;\n")
    sample(video_teacher, "--prompts-file", "a.csv", "--frames", 4, "--seed", 9, "-o", "out")
    rows = rows_of("out")
    assert [(r["seed"], len(values_of(f"out/{r['file']}"))) for r in rows] == [(4, 2), (9, 4)]
    assert "unused: note." in caplog.text and "in place of --frames" in caplog.text


def test_vbench_names_are_the_prompts_where_they_can_be(video_teacher, here, caplog):
    long = "очень " * 60
    odd = ["a/b", "a_b", "../../up", ".hidden", long + "a", long + "b"]
    prompts = ["A cat,  running: 100%", "twice", "twice", *odd]
    Path("info.json").write_text(json.dumps([{"prompt_en": prompt} for prompt in prompts]))
    flags = ["--names", "VBench", "--count", 2, "--frames", 1]
    sample(video_teacher, "--prompts-file", "info.json", *flags, "-o", "out")
    names = [row["file"] for row in rows_of("out")]
    assert names[:6] == [
        *("A cat,  running: 100%-0.mp4", "A cat,  running: 100%-1.mp4"),
        *("twice-0.mp4", "twice-2.mp4", "twice-1.mp4", "twice-3.mp4"),
    ]
    assert sorted(here.parent.glob("*/*/[!.]*.mp4")) == sorted(here / "out" / n for n in names)
    assert "a_b-1.mp4" in names and "5 prompt(s) or id(s) cannot be a file's name" in caplog.text


def test_geneval_folders_keep_each_prompts_row(teacher, caplog):
    rows = [{"tag": "one", "include": [{"class": c, "count": 1}], "prompt": c} for c in "737"]
    Path("rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for part in ("0/2", "1/2"):
        flags = ["--names", "geneval", "--count", 2, "--part", part]
        sample(teacher, "--prompts-file", "rows.jsonl", *flags, "-o", "out")
    assert [json.loads(Path(f"out/0000{n}/metadata.jsonl").read_text()) for n in range(3)] == rows
    names = [f"0000{n}/samples/000{k}.png" for n in range(3) for k in range(2)]
    assert [row["file"] for row in rows_of("out")] == names
    assert len(samples_in("out")) == 6 and "unused" not in caplog.text


SPEECH_LISTS = {
    "meta.lst": 'prompt_1|ho|wavs/low voice.wav|"a", text, b\n\nb/2|ha|wavs/high.wav|hi --b\n',
    "five.TXT": '\ufeffprompt_1|ho|wavs\\low voice.wav|"a", text, b|x.wav\r\n'
    "b/2|ha|wavs/high.wav|hi --b|y.wav\r\n",
    "bare.tsv": 'prompt_1\tho\twavs/low voice.wav\t"a", text, b\nb/2\tha\twavs/high.wav\thi --b',
    "headed.lst": 'id|text|voice|voice_text\nprompt_1|"a", text, b|wavs/low voice.wav|ho\n'
    "b/2|hi --b|wavs/high.wav|ha",
    "a.csv": 'ID,Text,Voice,Voice text\nprompt_1,"""a"", text, b",wavs/low voice.wav,ho\n'
    "b/2,hi --b,wavs/high.wav,ha",
    "a.jsonl": '{"id": "prompt_1", "text": "\\"a\\", text, b", "ref_audio": "wavs/low voice.wav", '
    '"ref_text": "ho"}\n{"id": "b/2", "text": "hi --b", "ref_audio": "wavs/high.wav", '
    '"ref_text": "ha"}',
}


@pytest.mark.parametrize("name", SPEECH_LISTS)
def test_speech_lists_read_alike(name, speaker):
    (path := Path("lists", name)).write_text(SPEECH_LISTS[name])
    keys = ("id", "voice", "voice_text")
    assert [(p.caption, *map(p.value_of, keys)) for p in read_speech_list(path)] == [
        ('"a", text, b', "prompt_1", Path("lists/wavs/low voice.wav"), "ho"),
        ("hi --b", "b/2", Path("lists/wavs/high.wav"), "ha"),
    ]


def test_speech_is_named_by_its_id_and_leads_to_its_voice(speaker, here):
    lines = ["a.wav|ho|wavs/low voice.wav|hi", "b|ha|wavs/high.wav|hi", "c|a cab"]
    Path("lists/meta.lst").write_text("\n".join(lines))
    (here.parent / "far/away").mkdir(parents=True)
    Path("link").symlink_to(here.parent / "far/away")
    command = [speaker, "--prompts-file", "lists/meta.lst", "--count", 2, "-o", "link/out"]
    sample(*command)
    rows = rows_of("link/out")
    assert [row["file"] for row in rows] == [f"{n}{k}.wav" for n in "abc" for k in ("", "-1")]
    assert "voice" not in rows[4] and soundfile.info("link/out/a.wav").duration == 0.2
    voice = Path("link/out", (row := rows[3])["voice"])
    assert voice.samefile("lists/wavs/high.wav")
    flags = ["--voice", voice, "--voice-text", row["voice_text"], "--seed", row["seed"]]
    sample(speaker, "--prompt", row["prompt"], *flags, "-o", "one.wav")
    assert alike(values_of("one.wav"), values_of("link/out/b-1.wav"))

    write_sound(Path("lists/wavs/high.wav"), sine(500, 0.3, 8000), 8000)
    with pytest.raises(UserError, match=r"would not make, such as b-1\.wav"):
        sample(*command)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a|hi\nb|ho|wavs/gone.wav|hi", r"line 2: found no voice lists/wavs/gone\.wav"),
        ("a|hi\nb||wavs/high.wav|hi", "line 2: A voice needs both"),
        ("a|hi\nb|ho|a.lst|hi", r"line 2: Cannot read lists/a\.lst"),
        ("a|hi\nb|hi|wavs/high.wav", "line 2 has 3 column"),
        ("a|hi\na|ho", r"line 1 and .* line 2 would both be written to a\.wav"),
        ("text|speed\nhi|fast", "line 2: speed must be a number"),
        ("text|seed\nhi|1.5", "line 2: seed must be a whole number"),
        ("\n", "Found no prompt"),
    ],
)
def test_a_bad_line_is_named_before_anything_is_spoken(text, problem, speaker):
    Path("lists/a.lst").write_text(text)
    with pytest.raises(UserError, match=problem):
        sample(speaker, "--prompts-file", "lists/a.lst", "--batch-size", 1, "-o", "out")
    assert not Path("out").exists()
