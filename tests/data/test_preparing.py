"""What `stillhouse prepare` stores: splits, several captions, archives, and later additions."""

import hashlib
import json
import tarfile
from collections import Counter
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from clips import clock, write_clip
from commands import wait_until
from PIL import Image
from sounds import sine, write_sound
from support import REPO

from stillhouse.base.errors import UserError
from stillhouse.base.rng import CPU
from stillhouse.builders import get_audio_datasets
from stillhouse.builders.datasets import get_datasets
from stillhouse.cards.references import resolve
from stillhouse.cli import app
from stillhouse.config.compose import compose
from stillhouse.data.prepared import PreparedImages
from stillhouse.data.prepared_videos import PreparedVideos
from stillhouse.data.speech.shards import Corpus, Tokens, read_config
from stillhouse.engine.stream import Stream
from stillhouse.engine.world import World
from stillhouse.preparing import images
from stillhouse.preparing.audio import prepare_audio
from stillhouse.preparing.images import prepare_images
from stillhouse.preparing.speech import codec_of, prepare_speech
from stillhouse.preparing.videos import prepare_videos

SUFFIXES = {"images": ".png", "videos": ".mp4", "audio": ".wav", "speech": ".wav"}


def write(path, number, caption=True):
    """Write a picture, a clip or a sound that differs by its number, with the caption `no. N`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".png":
        Image.new("L", (8, 4), number).save(path)
    elif path.suffix == ".mp4":
        write_clip(path, clock(8, 1.5) + number, 8)
    else:
        write_sound(path, sine(200 + 10 * number, 0.6, 8000), 8000)
    if caption:
        path.with_suffix(".txt").write_text(f"no. {number}")
    return path


def numbered(numbers):
    return {f"no. {number}" for number in numbers}


@pytest.fixture(params=SUFFIXES)
def kind(request):
    return request.param


@pytest.fixture
def prepare(kind, request, capsys):
    def run(source, out, *flags):
        codec = ["--codec", request.getfixturevalue("codec")] if kind == "speech" else []
        app(list(map(str, ["prepare", kind, source, out, *codec, *flags])), standalone_mode=False)
        return "".join(capsys.readouterr())

    return run


def seen(kind, out):
    """The captions that each split of a run would have."""
    if kind == "speech":
        parts = (*read_config(out), read_config(out, "test")[1])
        labels = ([x.label for x in Corpus(own, Tokens(3, 16, None)).some(None)] for own in parts)
        return [{label["text"] for label in own} for own in labels]
    if kind == "audio":
        cfg = {"datasource": {"train": str(out)}, "dataset": {"segment_duration": None}}
        splits = [loader.dataset for loader in get_audio_datasets(cfg, "music").values()][:3]
        return [{data.segment(n)[1].description for n in range(len(data))} for data in splits]
    splits = get_datasets(compose([f"dset={kind}", f"datasource.train={out}"]).cfg)
    return [set(data.captions(list(range(len(data))))) for data in list(splits.values())[:3]]


def test_named_splits_reach_a_run_apart(kind, prepare, tmp_path):
    for number, split in enumerate(["train", "validation", "test"] * 2):
        write(tmp_path / "in" / split / f"{number // 3}{SUFFIXES[kind]}", number)
    said = prepare(tmp_path / "in", tmp_path / "out")
    assert "6 of 6 files have" in said and "2 in train, 2 in valid, 2 in test" in said
    assert seen(kind, tmp_path / "out") == [numbered([n, n + 3]) for n in range(3)]


@pytest.mark.parametrize("form", ["tar", "parquet"])
def test_media_in_an_archive_are_stored_as_loose_files_are(kind, prepare, form, tmp_path):
    paths = [write(tmp_path / "loose" / f"{n}{SUFFIXES[kind]}", n) for n in range(4)]
    if form == "tar":
        with tarfile.open(source := tmp_path / "0.tar.gz", "w:gz") as archive:
            archive.add(tmp_path / "loose", ".")
    else:
        cells = [{"bytes": path.read_bytes(), "path": None} for path in paths]
        table = pa.table({"file": cells, "Text": [f"no. {n}" for n in range(4)]})
        pq.write_table(table, source := tmp_path / "0.parquet", row_group_size=3)
    prepare(source, tmp_path / "out")
    assert set().union(*seen(kind, tmp_path / "out")) == numbered(range(4))
    if kind in ("images", "videos"):
        prepare(tmp_path / "loose", tmp_path / "same")
        shards = [tmp_path / name / "shard_000000.safetensors" for name in ("out", "same")]
        assert shards[0].read_bytes() == shards[1].read_bytes()


def stored(out):
    """Each shard, by what tells whether it was written again."""
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in out.rglob("shard_*")}


def test_only_new_and_mended_files_are_added(kind, prepare, tmp_path):
    source, out = tmp_path / "data" / "raw", tmp_path / "data"  # which holds its own source
    paths = [source / f"{n}{SUFFIXES[kind]}" for n in range(7)]
    for number in (1, 3, 4, 5, 6):
        write(paths[number], number)
    paths[3].write_text("broken")
    assert f"Skipped 3{SUFFIXES[kind]}: " in prepare(source, out)
    assert (out / "skipped.txt").read_text().startswith("Skipped 3.")
    before, splits = stored(out), seen(kind, out)
    assert "Skipped 3." in prepare(source, out) and stored(out) == before
    for number in (0, 1, 2, 3):  # 1 has the same content as before
        write(paths[number], number)
    prepare(source, out)
    assert before.items() <= stored(out).items() and not (out / "skipped.txt").exists()
    assert all(old <= new for old, new in zip(splits, seen(kind, out), strict=True))
    assert set().union(*seen(kind, out)) == numbered(range(7))
    paths[4].unlink()
    with pytest.raises(UserError, match=r"another source: .*4.* \(gone\)"):
        prepare(source, out)


def test_a_folder_around_the_source_is_not_written_over(kind, prepare, tmp_path):
    write(tmp_path / "raw" / f"0{SUFFIXES[kind]}", 0)
    (tmp_path / "valid").mkdir(), (tmp_path / "train").mkdir()
    with pytest.raises(UserError, match="already has"):
        prepare(tmp_path / "raw", tmp_path)


def test_a_changed_caption_or_picture_is_not_left_stale(tmp_path):
    path = write(tmp_path / "in" / "0.png", 0)
    prepare_images(path.parent, tmp_path / "out", 4)
    path.with_suffix(".txt").write_text("another")
    with pytest.raises(UserError, match=r"0\.png \(another text"):
        prepare_images(path.parent, tmp_path / "out", 4)
    write(path, 1)
    with pytest.raises(UserError, match=r"0\.png \(changed"):
        prepare_images(path.parent, tmp_path / "out", 4)


def test_a_new_class_changes_no_stored_label(tmp_path):
    for names in ("bc", "a"):
        for name in names:
            write(tmp_path / "in" / name / "0.png", ord(name), caption=False)
        prepare_images(tmp_path / "in", tmp_path / "out", 2)
    data = PreparedImages(tmp_path / "out")
    x, labels = data.read([0, 1, 2])[:2]
    greys = ((x[:, 0, 0, 0] + 1) * 127.5).round().int().tolist()
    assert [data.classes[label] for label in labels] == list(map(chr, greys)) == list("bca")


def test_a_file_that_ran_out_of_memory_is_tried_again(tmp_path, monkeypatch, caplog):
    paths, read = [write(tmp_path / "in" / f"{n}.png", n) for n in range(2)], images.read_picture

    def short_of_memory(path, *others):
        if path == paths[0]:
            raise MemoryError
        return read(path, *others)

    monkeypatch.setattr(images, "read_picture", short_of_memory)
    assert prepare_images(tmp_path / "in", tmp_path / "out", 4).kept == 1
    assert "Skipped 0.png: memory ran out" in caplog.text
    monkeypatch.setattr(images, "read_picture", read)
    done = prepare_images(tmp_path / "in", tmp_path / "out", 4)
    assert (done.kept, done.new, done.skipped) == (2, 1, 0)


def test_many_skipped_files_are_counted_and_listed(tmp_path, caplog):
    write(tmp_path / "in" / "good.png", 0, caption=False)
    for number in range(50):
        (tmp_path / "in" / f"{number}.{'png' if number < 30 else 'bin'}").write_bytes(b"\0")
    prepare_images(tmp_path / "in", tmp_path / "out", 4)
    counts = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert [line.split(",")[0] for line in counts] == ["Skipped 30", "Skipped 20", "In all"]
    assert len((tmp_path / "out" / "skipped.txt").read_text().splitlines()) == 50


def test_it_says_how_much_it_cropped_and_trimmed(tmp_path, caplog):
    caplog.set_level("INFO")
    prepare_images(write(tmp_path / "a" / "0.png", 0).parent, tmp_path / "images", 4)
    assert "Cropped 1 of 1 pictures, by 50%" in caplog.text
    prepare_videos(write(tmp_path / "b" / "0.mp4", 0).parent, tmp_path / "videos", (4, 4, 4), 8)
    assert "first 0.50 s, which leaves out 1.0 s, or 67%" in caplog.text


def test_one_of_several_captions_is_drawn_at_each_use(tmp_path):
    for number in range(2):
        write(tmp_path / "in" / f"{number}.png", number, caption=False)
    (tmp_path / "in" / "x.json").write_text('{"0.png": ["a", "b", "c"], "1.png": "d"}')
    prepare_images(tmp_path / "in", tmp_path / "out", 2)

    def drawn(world, start, count):
        texts = []
        data = PreparedImages(tmp_path / "out").subset([0, 1])
        stream = Stream(data, 4, 0, world, encode=lambda x: texts.append(x.cond) or x)
        stream.seek(start)
        list(islice(stream, count))
        return texts

    whole = drawn(World(), 0, 90)
    counts = Counter(text for update in whole for text in update)
    assert [counts[text] for text in "abcd"] == pytest.approx([60, 60, 60, 180], abs=15)
    assert drawn(World(CPU, 1, 2), 40, 10) == [update[2:] for update in whole[10:20]]


def manifest(out, split="train"):
    return [json.loads(line) for line in (out / split / "data.jsonl").read_text().splitlines()]


def test_edits_to_a_manifest_outlive_preparing_again(tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    paths = [write(source / f"{n}.wav", n, caption=False) for n in range(7)]
    (source / "x.csv").write_text("".join(f"{path.name},old\n" for path in paths))
    prepare_audio(source, out)
    weighed, reworded, dropped, moved, plain = manifest(out)
    edited = [weighed | {"weight": 5, "note": "x"}, reworded | {"description": "mine"}, plain]
    for split, rows in (("train", edited), ("valid", [*manifest(out, "valid"), moved])):
        (out / split / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    write(source / "7.wav", 7)
    (source / "x.csv").write_text("".join(f"{path.name},new\n" for path in paths))
    prepare_audio(source, out)
    *kept, added = manifest(out)
    texts = ({"description": text} for text in ("new", "mine", "new"))
    assert kept == [row | text for row, text in zip(edited, texts, strict=True)]
    assert added["path"].endswith("7.wav") and manifest(out, "valid")[1]["path"] == moved["path"]
    assert dropped["path"] not in "".join(path.read_text() for path in out.glob("*/*.jsonl"))


def test_every_sidecar_of_a_sound_reaches_training(tmp_path):
    sidecars = {"0.json": '{"description": "no. 0"}', "1.caption": "no. 1", "2.txt": "no. 2"}
    for number, (name, text) in enumerate((sidecars | {"3.json": '{"Caption": "no. 3"}'}).items()):
        write(tmp_path / "in" / f"{number}.wav", number, caption=False)
        (tmp_path / "in" / name).write_text(text)
    prepare_audio(tmp_path / "in", tmp_path / "out")
    assert set().union(*seen("audio", tmp_path / "out")) == numbered(range(4))


def test_labels_of_speech_are_tidied_and_its_config_keeps_its_edits(tmp_path, codec):
    for name in "ab":
        write(tmp_path / name / "1.wav", 1, caption=False)
        rows = "file,text,language_id\n1.wav,one, en \n1.wav,1,en"
        (tmp_path / name / "metadata.csv").write_text(rows)
    prepare_speech(tmp_path, out := tmp_path / "out", resolve(codec), CPU)
    config = (out / "data_config.json").read_text().replace('"repeat": 1', '"repeat": 2')
    (out / "data_config.json").write_text(config)
    prepare_speech(tmp_path, out, resolve(codec), CPU)
    assert (out / "data_config.json").read_text() == config
    labels = [json.loads(path.read_text()) for path in out.glob("*/shard_*.jsonl")]
    assert {(x["id"], x["language_id"], x["text"], *x["other_texts"]) for x in labels} == {
        (f"{name}/1", "en", "one", "1") for name in "ab"
    }


def test_a_row_for_part_of_a_recording_is_refused(tmp_path, codec):
    write(tmp_path / "a.wav", 1, caption=False)
    (tmp_path / "x.jsonl").write_text('{"audio_filepath": "a.wav", "offset": 0.2, "text": "x"}')
    with pytest.raises(UserError, match="line 1 names a part of a recording"):
        prepare_speech(tmp_path, tmp_path / "out", resolve(codec), CPU)


@pytest.mark.parametrize("kind", ["images", "videos"])
def test_a_folder_of_version_1_takes_in_new_files(kind, prepare, tmp_path):
    """The stored sample's fingerprint has its source's times, so it is made anew here."""
    out, source = unpacked(kind, tmp_path), tmp_path / "in"
    old = (PreparedImages if kind == "images" else PreparedVideos)(out)
    digest, texts = hashlib.sha256(), old.captions(list(range(len(old))))
    for number, text in enumerate(texts):
        stat = (path := write(source / f"{number}{SUFFIXES[kind]}", number)).stat()
        path.with_suffix(".txt").write_text(text)
        digest.update(ascii((path.name, text, (stat.st_size, stat.st_mtime))).encode())
    index = json.loads((out / "dataset.json").read_text()) | {"source": digest.hexdigest()}
    (out / "dataset.json").write_text(json.dumps(index))
    before, made = stored(out), (out / "dataset.json").stat().st_mtime
    wait_until(lambda: write(source / f"00{SUFFIXES[kind]}", 9).stat().st_ctime > made)
    prepare(source, out, "--size", 4, *["--frames", 2] * (kind == "videos"))
    new = type(old)(out)
    assert new.captions(list(range(len(new)))) == [*texts, "no. 9"]
    assert before.items() < stored(out).items() and new.read([1]).x.equal(old.read([1]).x)


def unpacked(kind, folder):
    with tarfile.open(REPO / f"tests/stored/v1/prepared_{kind}.tar.xz") as archive:
        archive.extractall(folder)
    return folder / f"prepared_{kind}"


def test_audio_and_speech_of_version_1_take_in_new_files(tmp_path):
    audio, spoken = unpacked("audio", tmp_path), unpacked("speech", tmp_path)
    (row,) = manifest(audio)
    (audio / "train/data.jsonl").write_text(json.dumps(row | {"weight": 3}))
    write(audio / "sounds/3.wav", 3)
    assert [each.weight for each in prepare_audio(audio / "sounds", audio)["train"]] == [3, None]
    before, codec = stored(spoken), codec_of(read_config(spoken)[0])
    index = json.loads((spoken / "dataset.json").read_text())
    index["codec"]["digest"] = codec.sha256  # its copy stands in for the run, which is not stored
    (spoken / "dataset.json").write_text(json.dumps(index))
    assert prepare_speech(audio / "sounds", spoken, codec, CPU) == {"train": 3, "dev": 1}
    assert before.items() < stored(spoken).items()


def test_a_recording_that_was_unreadable_for_a_time_keeps_its_edits(tmp_path):
    source, out = write(tmp_path / "in" / "0.wav", 0).parent, tmp_path / "out"
    prepare_audio(source, out)
    for number in range(1, 4):
        write(source / f"{number}.wav", number)
    splits = prepare_audio(source, out)
    assert len({each.path for name in ("train", "valid", "evaluate") for each in splits[name]}) == 4
    assert sum(len(splits[name]) for name in ("train", "valid", "evaluate")) == 4
    first, second = manifest(out)
    (out / "train/data.jsonl").write_text(
        f"{json.dumps(first | {'weight': 5})}\n{json.dumps(second)}"
    )
    (source / "0.wav").write_text("broken")
    assert [each.path for each in prepare_audio(source, out)["train"]] == [second["path"]]
    write(source / "0.wav", 0)
    assert [each.weight for each in prepare_audio(source, out)["train"]] == [None, 5]
