"""Captions arrive, however they are kept. No file is decoded here, so the media are empty."""

# ruff: noqa: E501 (a layout reads best on one line)

import io
import json
import tarfile
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stillhouse.base.errors import UserError
from stillhouse.data.sources.media import PICTURES, SOUNDS, SPEECH, VIDEOS, Choices
from stillhouse.data.sources.search import find_media

A, B, C = "a red kite over a field", "two grey boats at dawn", "a green door, half open"
BOTH = {"1.png": [A], "2.png": [B]}


def lines(*rows):
    return "".join(f"{row if isinstance(row, str) else json.dumps(row)}\n" for row in rows)


def tar(members, mode="w"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data := content if isinstance(content, bytes) else content.encode())
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def parquet(rows, features=None):
    about = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pq.write_table(pa.Table.from_pylist(rows).replace_schema_metadata(about), file := io.BytesIO())
    return file.getvalue()


def write(root, files):
    """Write files. A key may name several empty ones, and `ROOT` in a text stands for the root."""
    for names, content in files.items():
        for name in names.split() if content is None else [names]:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            text = json.dumps(content) if isinstance(content, list | dict) else content or ""
            data = text if isinstance(text, bytes) else text.replace("ROOT", str(root)).encode()
            (root / name).write_bytes(data)


@pytest.fixture
def find(tmp_path, caplog):
    caplog.set_level("INFO")

    def run(files, medium=PICTURES, source=".", **choices):
        write(root := tmp_path / "my data (Übung)" / "set", files)
        return find_media(root / source, medium, Choices(**choices))

    return run


def texts(found):
    return {file.path.name: list(file.texts) for file in found.files}


def by_path(found):
    return {file.name: file.text for file in found.files}


PICTURE_LAYOUTS = {
    "kohya": {"10_kite/1.png 5_boat/2.png": None, "10_kite/1.caption": A, "5_boat/2.CAPTION": B},
    "two suffixes": {"1.png 2.png": None, "1.png.txt": A, "2.json": {"Description": B}},
    "a folder of texts": {"images/1.png images/2.png": None, "captions/1.txt": A, "captions/2.txt": B},
    "any name": {"Images/1.png Images/2.png": None, "x.csv": lines("image,caption", f"1.png,{A}", f"2.png,{B}")},
    "no header": {"1.png 2.png": None, "x.csv": lines(f"1.png,{A}", f"2.png,{B}")},
    "text first": {"1.png 2.png": None, "x.tsv": lines(f"{A}\t1.png", f"{B}\t2.png")},
    "spaces": {"1.png 2.png": None, "x.txt": lines(f"1.png {A}", f"2.png {B}")},
    "stems": {"1.png 2.png": None, "x.psv": lines("id|caption", f"1|{A}", f"2|{B}")},
    "other columns": {"1.png 2.png": None, "x.csv": lines("n;Bild;Inhalt", f"2;1.png;{A}", f"1;2.png;{B}")},
    "a title and a total": {
        "1.png 2.png": None,
        "x.csv": lines("Caption, by file", "", "file,text,n", f"1.png,{A},1", f"2.png,{B},2", "Total,,3"),
    },
    "a title like a header": {"1.png 2.png": None, "x.csv": lines("Captions", "file,text", f"1.png,{A}", f"2.png,{B}")},
    "a row's number": {"1.png 2.png": None, "x.csv": lines(",stem,caption", f"0,1,{A}", f"1,2,{B}")},
    "two ids": {"1.png 2.png": None, "x.csv": lines("id,photo_id,url,caption", f"2,1,http://x/2.png,{A}", f"1,2,http://x/1.png,{B}")},
    "keys": {"1.png 2.png": None, "x.json": {"1.png": A, "2.png": [B]}},
    "kohya's metadata": {"a/1.png a/2.png": None, "meta_cap.json": {"1": {"caption": A}, "2": {"caption": B}}},
    "columns": {"1.png 2.png": None, "x.json": {"file": ["1.png", "2.png"], "text": [A, B]}},
    "pairs": {"1.png 2.png": None, "x.json": [["1.png", A], ["2.png", B]]},
    "parquet": {"1.png 2.png": None, "x.parquet": parquet([{"image": "1.png", "prompt": A}, {"image": "2.png", "prompt": B}])},
    "absolute": {"a/1.png a/2.png": None, "x.tsv": lines(f"ROOT/a/1.png\t{A}", f"ROOT/a/2.png\t{B}")},
    "moved": {"a/1.png a/2.png": None, "x.csv": lines(f"C:\\old\\a\\1.png,{A}", f"C:\\old\\a\\2.png,{B}")},
    "from above": {"a/1.png a/2.png": None, "x/y.csv": lines(f"set/a/1.png,{A}", f"set/a/2.png,{B}")},
    "converted": {"1.png 2.png": None, "x.csv": lines(f"1.jpg,{A}", f"2.jpg,{B}")},
    "two lists": {"1.png 2.png": None, "images.txt": lines("1.png", "", "2.png"), "prompts.txt": lines(A, B)},
    "a tar": {"0.tar": tar({"1.png": "", "1.txt": A, "1.json": '{"url": "x"}', "2.png": "", "2.json": json.dumps({"caption": B})})},
    "a packed tar": {"0.TGZ": tar({"./1.png": "", "./1.txt": A, "./2.txt": B, "./2.png": ""}, "w:gz")},
    "a tar and a table": {"0.tar": tar({"1.png": "", "2.png": ""}), "0.parquet": parquet([{"key": "1", "caption": A}, {"key": "2", "caption": B}])},
}  # fmt: skip


@pytest.mark.parametrize("name", PICTURE_LAYOUTS)
def test_each_picture_gets_its_caption(find, name, caplog):
    found = find(PICTURE_LAYOUTS[name])
    assert (found.labels, texts(found)) == ("captions", BOTH)
    assert not found.skips.reasons and "2 of 2 files have captions, from " in caplog.text


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({"a/1.png a/2.png": None, "x.csv": lines("file,text", f"1.png,{A}", f"2.png,{B}", "3.png,x y")}, "a"),
        ({"a/1.png a/2.png b/1.png": None, "x.csv": lines(f"a/1.png,{A}", f"a/2.png,{B}", f"b/1.png,{C}")}, "a"),
        ({"a/b/1.png a/b/2.png": None, "annotations/x.json": {"1.png": A, "2.png": B}}, "a/b"),
        ({"a/1.png a/2.png a/3.png": None, "x.csv": lines(f"1.png,{A}", f"2.png,{B}")}, "x.csv"),
        ({"a/1.png a/2.png": None, "b/x.jsonl": lines({"image_path": "ROOT/a/1.png", "caption": A}, {"image_path": "../a/2.png", "caption": B})}, "b/x.jsonl"),
        ({"a/1.png a/2.png": None, "lists/x.tsv": lines(f"1\t{A}", f"2\t{B}")}, "lists/x.tsv"),
        ({"a/1.png a/2.png": None, "b/x.tsv": lines(f"ROOT/a/1.png\t{A}", f"ROOT/a/2.png\t{B}")}, "b"),
        ({"1.png 2.png 3.png": None, "1.txt": A, "2.txt": B, "x.txt": lines("1.png", "2.png")}, "x.txt"),
        ({"1.png 2.png": None, "x.txt": lines("1.png", "2.png"), "prompt.txt": lines(A, B)}, "x.txt"),
        ({"0.tar": tar({"1.png": "", "1.txt": A, "2.png": "", "2.txt": B})}, "0.tar"),
        ({"0.tar": tar({"1.png": "", "2.png": ""}), "x.csv": lines(f"1.png,{A}", f"2.png,{B}")}, "0.tar"),
        ({"images/1.png images/2.png": None, "captions/1.txt": A, "captions/2.txt": B}, "images"),
        ({"a/1.png a/2.png": None, "x.txt": lines("a/1.png", "a/2.png"), "prompt.txt": lines(A, B)}, "a"),
    ],
)  # fmt: skip
def test_a_table_may_be_above_the_source_or_be_the_source(find, files, source):
    assert texts(find(files, source=source)) == BOTH


COCO = {
    "images": [{"id": 7, "file_name": "1.png"}, {"id": 1, "file_name": "2.png"}],
    "annotations": [{"id": 1, "image_id": i, "caption": t} for i, t in [(7, A), (1, B), (7, C)]],
}


@pytest.mark.parametrize(
    "files",
    [
        {"annotations/captions_val2017.json": COCO, "annotations/instances_val2017.json": "{"},
        {"x.csv": lines("image,caption", f"1.png,{A}", f"2.png,{B}", f'1.png,"{C}"', f"1.png,{A}")},
        {"x.csv": lines(f"1.png,{A}", f"2.png,{B}", f"1.png,{C}")},
        {"x.token.txt": lines(f"1.png#0\t{A}", f"1.png#1\t{C}", f"2.png#0\t{B}")},
        {"x.csv": lines("image_name| comment_number| comment", f"1.png| 0| {A}", f"1.png| 1| {C}", f"2.png| 0| {B}")},
        {"x.tsv": lines("file_name\tcaption_1\tcaption_2", f"1.png\t{A}\t{C}", f"2.png\t{B}")},
        {"x.json": {"images": [{"filename": "1.png", "sentences": [{"raw": A}, {"raw": C}]}, {"filename": "2.png", "sentences": [{"raw": B}]}]}},
        {"val2017/1.json": {"captions": [A, C]}, "val2017/2.txt": B},
    ],
)  # fmt: skip
def test_several_captions_are_all_kept(find, files):
    found = find({"val2017/1.png val2017/2.png": None} | files)
    assert texts(found) == {"1.png": [A, C], "2.png": [B]}
    assert {file.split for file in found.files} == {None}  # it is the only split


def test_a_parquet_file_holds_media_with_captions_or_classes(find):
    image = {"bytes": b"x", "path": "a.jpg"}
    rows = [{"image": image, "mask": image, "text": text, "label": 1} for text in (A, B)]
    files = {"data/train-00000-of-00001.parquet": parquet(rows, {"label": {"names": ["a", "b"]}})}
    assert texts(find(files)) == {"0.jpg": [A], "1.jpg": [B]}
    assert texts(find(files, labels="classes")) == {"0.jpg": ["b"], "1.jpg": ["b"]}
    assert find(files, file_column="mask").files[0].member.column == "mask"


def test_clips_and_sounds_have_the_same_reader(find):
    files = {"videos/a/1.mp4 videos/a/2.mp4 Yk3-aE.wav Y7.wav": None}
    files["videos2caption.json"] = [
        {"path": "a/1.mp4", "cap": [A, C]},
        {"path": "a/2.mp4", "cap": B},
    ]
    files["train.csv"] = lines(
        "audiocap_id,youtube_id,start_time,caption", f"7,k3-aE,30,{A}", f"8,7,0,{B}"
    )
    assert texts(find(files, VIDEOS)) == {"1.mp4": [A, C], "2.mp4": [B]}
    assert texts(find(files, SOUNDS)) == {"Yk3-aE.wav": [A], "Y7.wav": [B]}


OPEN, SHUT = '"It opens with a quote', 'and closes it here," she said.'
SPEECH_LAYOUTS = {
    "bars": {"wavs/p_001.wav wavs/p_002.wav": None, "metadata.csv": lines("filename|text", f"wavs/p_001.wav|{OPEN}", f"wavs/p_002.wav|{SHUT}")},
    "commas": {"p_001.wav p_002.wav": None, "x.csv": lines("file,text", f"p_001.wav,{OPEN}", 'p_002.wav,"and closes it here,"" she said."')},
    "LJSpeech": {"wavs/p_001.wav wavs/p_002.wav": None, "README": "", "metadata.csv": lines(f'p_001|"It opens with 1 quote|{OPEN}', f"p_002|{SHUT}")},
    "VITS": {"w/p_001.wav w/p_002.wav": None, "filelists/x.txt": lines(f"w/p_001.wav|7|{OPEN}", f"w/p_002.wav|8|{SHUT}")},
    "StyleTTS": {"p_001.wav p_002.wav": None, "x.txt": lines(f"p_001.wav|{OPEN}|0", f"p_002.wav|{SHUT}|0")},
    "GPT-SoVITS": {"p_001.wav p_002.wav": None, "x.list": lines(f"p_001.wav|my voice|EN|{OPEN}", f"p_002.wav|my voice|EN|{SHUT}")},
    "LibriSpeech": {"1/2/p_001.flac 1/2/p_002.flac": None, "SPEAKERS.TXT": "19 | F | Anna", "1/2/1-2.trans.txt": lines(f"p_001 {OPEN}", f"p_002 {SHUT}")},
    "LibriTTS": {"p_001.wav p_002.wav": None, "p_001.original.txt": "x", "p_001.normalized.txt": OPEN, "p_002.lab": SHUT},
    "VCTK": {"wav48/p/p_001_mic1.flac wav48/p/p_002_mic1.flac": None, "txt/p/p_001.txt": OPEN, "txt/p/p_002.txt": SHUT},
    "MLS": {"audio/1/2/p_001.flac audio/3/4/p_002.flac": None, "transcripts.txt": lines(f"p_001\t{OPEN}", f"p_002\t{SHUT}")},
    "AISHELL": {"wav/S1/p_001.wav wav/S2/p_002.wav": None, "transcript/x.txt": lines(f"p_001 {OPEN}", f"p_002 {SHUT}")},
    "JSUT": {"wav/p_001.wav wav/p_002.wav": None, "transcript_utf8.txt": lines(f"p_001:{OPEN}", f"p_002:{SHUT}")},
    "TIMIT": {"p_001.WAV p_002.WAV p_001.PHN p_002.PHN": None, "p_001.TXT": f"0 467 {OPEN}", "p_002.TXT": f"0 99 {SHUT}"},
    "Arctic": {"wav/p_001.wav wav/p_002.wav": None, "etc/txt.done.data": lines(f"( p_001 {json.dumps(OPEN)} )", f"( p_002 {json.dumps(SHUT)} )")},
    "Kaldi": {"w/p_001.wav w/p_002.wav": None, "data/wav.scp": lines("a ROOT/w/p_001.wav", "b sox w/p_002.wav -t wav - |"), "data/text": lines(f"b {SHUT}", f"a {OPEN}")},
    "NeMo": {"p_001.wav p_002.wav": None, "x.json": lines({"audio_filepath": "p_001.wav", "text": OPEN}, {"audio_filepath": "p_002.wav", "text": SHUT})},
    "FLEURS": {"a/p_001.wav a/p_002.wav": None, "x.tsv": lines(f"1\tp_001.wav\tIt opens, so\t{OPEN}\ti t | o\t9\tMALE", f"2\tp_002.wav\tAnd it closes\t{SHUT}\ta n d |\t8\tMALE")},
    "Common Voice": {
        "clips/p_001.mp3 clips/p_002.mp3 clips/p_003.mp3": None,
        "validated.tsv": lines("client_id\tpath\tsentence\tup_votes", f"a\tp_001.mp3\t{OPEN}\t2", f"b\tp_002.mp3\t{SHUT}\t2"),
        "invalidated.tsv": lines("client_id\tpath\tsentence\tup_votes", "a\tp_003.mp3\tnot what is said\t0"),
    },
}  # fmt: skip


@pytest.mark.parametrize("name", SPEECH_LAYOUTS)
def test_speech_corpora_are_read_and_a_quotation_mark_joins_no_rows(find, name):
    found = find(SPEECH_LAYOUTS[name], SPEECH)
    assert {file.path.name[:5]: file.texts for file in found.files} == {
        "p_001": (OPEN,),
        "p_002": (SHUT,),
    }


def test_a_wholly_quoted_sentence_keeps_its_quotes(find):
    rows = lines("file|text", 'a.wav|"Hello there"', 'b.wav|"He said ""no"""', '"c.wav"|"Yes"')
    found = find({"a.wav b.wav c.wav": None, "x.csv": rows}, SPEECH)
    assert [file.text for file in found.files] == ['"Hello there"', 'He said "no"', "Yes"]


@pytest.mark.parametrize(
    "table",
    [
        {"cats/metadata.csv": lines("file,text", "1.wav,a cat", "2.wav,a kitten")},
        {"cats/notes.csv": lines("file,text", "1,a cat", "2,a kitten")},
        {"x.csv": lines("file,text", "cats/1.wav,a cat", "cats/2.wav,a kitten")},
        {"x.csv": lines("file,text", "cats/1.wav,a cat", "kittens/2.wav,a kitten")},
        {"x.csv": lines("file,text", "ROOT/cats/1.wav,a cat", "ROOT/cats/2.wav,a kitten")},
        {"x.csv": lines("file,text", "/old/cats/1.wav,a cat", "/old/cats/2.wav,a kitten")},
        {"meta/cats.csv": lines("file,text", "1.wav,a cat", "2.wav,a kitten")},
        {"cats/1.txt": "a cat", "kittens/metadata.csv": lines("file,text", "2.wav,a kitten")},
    ],
)
def test_a_row_never_matches_a_file_of_another_folder(find, table):
    found = find({"cats/1.wav organ/2.wav": None} | table, SOUNDS)
    assert by_path(found) == {"cats/1.wav": "a cat", "organ/2.wav": ""}
    assert len(found.skips.reasons) == 1


@pytest.mark.parametrize(
    "files",
    [
        {"cats/1.wav old/dogs/2.wav": None, "x.csv": lines("cats/1.wav,a cat", "dogs/2.wav,a dog")},
        {"cats/1.wav audio/2.wav": None, "cats/x.csv": lines("1.wav,a cat", "audio/2.wav,a dog")},
        {"wavs/1.wav noise/2.wav": None, "metadata.csv": lines("1|a cat", "2|a dog")},
    ],
)
def test_rows_are_matched_from_where_the_others_are(find, files):
    assert texts(find(files, SOUNDS)) == {"1.wav": ["a cat"], "2.wav": []}


@pytest.mark.parametrize(
    "other",
    [
        {"LICENSE.txt": lines("a/1.png CC-BY by Ann Lee", "b/2.png CC-BY by Bo Chan")},
        {"notes.csv": lines("file,remark", "a/1.png,too dark here", "b/2.png,a bit soft")},
        {"x.txt": lines("a/1.png d41d8cd98f", "b/2.png 00b204e980")},
        {"labels/a/1.txt": "0 0.5 0.5 0.1 0.2", "labels/b/2.txt": "1 0.5 0.5 0.1 0.2"},
        {"backup.tar": tar({"a/1.png": "", "b/2.png": ""}), "broken.parquet": b"PAR1"},
    ],
)
def test_a_file_that_merely_lists_the_media_replaces_no_label(find, other):
    files = {"a/1.png b/2.png a/3.png a/4.png": None}
    assert [file.text for file in find(files | other).files] == list("aaab")


def test_a_list_of_speakers_replaces_no_transcript(find):
    files = {"a.wav b.wav": None, "a.txt": A, "b.txt": B, "x.txt": lines("a.wav|ann", "b.wav|bob")}
    assert texts(find(files, SPEECH)) == {"a.wav": [A], "b.wav": [B]}


def test_a_second_text_is_the_transcript_only_if_it_resembles_the_first(find):
    files = {
        "a.wav b.wav": None,
        "x.txt": lines("a.wav|Good morning.|Ann Lee", "b.wav|Thank you.|Bo Chan"),
    }
    with pytest.raises(UserError, match="columns 2, 3"):
        find(files, SPEECH)
    found = find({"x.txt": lines("a.wav,Hello, how are you", "b.wav,Well, thanks")}, SPEECH)
    assert [file.text for file in found.files] == ["Hello, how are you", "Well, thanks"]


def test_a_table_beside_its_files_leaves_subfolders_alone(find):
    table = {"metadata.csv": lines("file,text", "1.wav,a cat", "2.wav,a kitten")}
    assert by_path(find({"1.wav organ/2.wav": None} | table, SOUNDS))["organ/2.wav"] == ""


def test_namesakes_are_told_by_a_cell_or_by_their_spelling(find):
    table = lines("file,speaker,text", f"1.png,ann,{A}", f"1.png,bob,{B}")
    assert by_path(find({"ann/1.png bob/1.png": None, "x.csv": table})) == {
        "ann/1.png": A,
        "bob/1.png": B,
    }
    stored = unicodedata.normalize("NFD", "é.png")
    files = {
        f"c/{stored} c/a.png c/A.png": None,
        "c/x.csv": lines("É.PNG,x y", f"a.png,{A}", f"A.png,{B}"),
    }
    assert by_path(find(files, source="c")) == {stored: "x y", "a.png": A, "A.png": B}


TWO = {"1.png 2.png": None}
TABLE = lines("file,text", f"1.png,{A}", f"2.png,{B}")


@pytest.mark.parametrize(
    ("files", "says", "choices"),
    [
        (TWO | {"a.csv": TABLE, "b.csv": TABLE.replace("kite", "hawk")}, r"a\.csv and .*b\.csv .*--captions", {"captions": "a.csv"}),
        (TWO | {"x.tsv": lines("file\ten\tde", f"1.png\t{A}\tein Drachen", f"2.png\t{B}\tzwei Boote")}, "columns en, de.*--text-column", {"text_column": "EN"}),
        (TWO | {"x.tsv": lines(f"1.png\tein Drachen\t{A}", f"2.png\tzwei Boote\t{B}")}, "columns 2, 3", {"text_column": "3"}),
        (TWO | {"x.csv": lines("before,after,text", f"2.png,1.png,{A}", f"1.png,2.png,{B}")}, "before, after.*--file-column", {"file_column": "after"}),
        (TWO | {"1.wd14": A, "2.wd14": B}, r"2 of 2 pictures have no caption.* 1\.wd14, 2\.wd14", {"captions": ".wd14"}),
        (TWO | {"1.json": {"blurb": A}, "2.json": {"blurb": B}}, "1.json: it has no key .* blurb", {"text_column": "blurb"}),
        (TWO | {"x/y/1.txt": A, "x/y/2.txt": B}, r"lie unread: x/y/1\.txt", {"captions": "x/y"}),
        (TWO | {"x/y.csv": TABLE}, r"x/y\.csv: it names no picture that is there", {"captions": "x/y.csv"}),
        (TWO | {"a.txt": lines("1.png", "2.png"), "b.txt": lines(A, B)}, r"lie unread: b\.txt", {"captions": "b.txt"}),
    ],
)  # fmt: skip
def test_what_is_ambiguous_stops_until_a_flag_settles_it(find, files, says, choices):
    with pytest.raises(UserError, match=says):
        find(files)
    assert texts(find(files, **choices)) == BOTH
    assert texts(find(files, labels="none")) == {"1.png": [], "2.png": []}


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"a/1.png b/1.png": None, "x.csv": TABLE}, "'1.png' could be"),
        (TWO | {"images.txt": lines("1.png", "2.png"), "prompts.txt": lines(A, B, C)}, "has 2 lines, and prompts.txt 3"),
        (TWO | {"x.csv": "file,text\n1.png,café".encode("cp1252")}, "line 2 is not UTF-8"),
        ({"0.tar": tar({"1.png": "x" * 600, "2.png": "x"})[:1536]}, r"0\.tar: it is cut short"),
        ({"0.tar": tar({"1.png": "x" * 600})[:700]}, r"0\.tar: it is cut short"),
        ({"0.parquet": b"PAR1"}, r"Cannot read .*0\.parquet"),
        ({"val/1.png test/1.png": None}, "none for training"),
    ],
)  # fmt: skip
def test_a_fault_is_named(find, files, says):
    with pytest.raises(UserError, match=says):
        find(files)


def test_a_table_above_is_not_taken_for_one_about_another_folder(find):
    files = {"cats/1.png cats/2.png dogs/1.png dogs/2.png": None}
    assert (
        find(files | {"x.csv": lines("id,description", f"1,{A}", f"2,{B}")}, source="dogs").labels
        == "none"
    )
    with pytest.raises(UserError, match="could be"):
        find({"x.csv": TABLE}, source="dogs")
    assert texts(find({}, source="dogs", captions="../x.csv")) == BOTH


def test_another_data_set_beside_the_source_is_left_alone(find):
    files = {"mine/1.png mine/2.png": None, "with a table/x.csv": TABLE, "captions/x.csv": TABLE}
    assert find(files | {"captions/a/1.png": None}, source="mine").labels == "none"


def test_it_says_what_it_chose_and_what_it_passed_over(find, caplog):
    files = {"1.png 2.png 3.png": None, "README.txt": "Pictures.", "guess.csv": "2.png,an owl"}
    files["old.csv"] = lines("file,caption", "1.png,a hawk")
    found = find(
        files | {"metadata.csv": lines("File,Caption", f"1.png,{A}", f"2.png,{B}", "4.png,x")}
    )
    assert "2 of 3 files have captions, from metadata.csv, column `caption`." in caplog.text
    assert "3.png has no caption" in caplog.text and texts(found)["1.png"] == [A]
    assert {name.rpartition("/")[2]: why for name, why in found.skips.reasons.items()} == {
        "guess.csv": "it may hold captions, but others are used. See --captions",
        "old.csv, line 2": "'metadata.csv' gives that file another text",
        "metadata.csv, line 4": "found no picture '4.png'",
        "README.txt": "it is neither a picture nor a label in use",
    }


def test_a_readme_or_a_table_of_numbers_stops_nothing(find):
    files = {"README.txt": "Pictures.", "LICENSE": "", "sizes.csv": lines("file,width", "1.png,5")}
    assert find(TWO | files).labels == "none"


@pytest.mark.parametrize(
    "files",
    [
        {"train/1.png Validation/2.png test/3.png": None},
        {"images/train2017/1.png images/val2017/2.png images/test2017/3.png": None},
        {"train-clean-100/1.png dev-clean/2.png test-other/3.png": None},
        {"seg_train/1.png seg_val/2.png seg_test/3.png": None},
        {"a/1.png a/2.png a/3.png": None, "train.csv": lines("1.png,x y", "3.png,z z"), "dev.csv": "2.png,x y", "test.csv": "3.png,z z"},
        {"a/1.png a/2.png a/3.png": None, "x.csv": lines("file,split", "1.png,train", "2.png,val", "3.png,Test")},
        {"1.png 2.png 3.png": None, "x.csv": lines("1.png,train", "2.png,val", "3.png,test")},
        {"1.png 2.png 3.png": None, "x.json": {"train": ["1.png"], "val": ["2.png"], "test": ["3.png"]}},
        {"a/1.png a/2.png a/3.png": None, "ImageSets/Main/val.txt": "2", "../test.txt": "set/a/3.png"},
        {"1.png 2.png 3.png": None, "validation_list.txt": "2.png", "testing_list.txt": "3.png"},
        {f"x-{s}-000.tar": tar({f"{n}.png": ""}) for n, s in enumerate(["train", "valid", "test"], 1)},
    ],
)  # fmt: skip
def test_named_splits_stay_apart(find, files):
    found = {file.path.name: file.split or "train" for file in find(files).files}
    assert found == {"1.png": "train", "2.png": "valid", "3.png": "test"}


def test_bare_names_go_to_the_folder_of_their_tables_split(find):
    files = {"train/1.png test/1.png test/2.png": None, "train.csv": TABLE, "test.csv": "1.png,x y"}
    assert by_path(find(files)) == {"train/1.png": A, "test/1.png": "x y", "test/2.png": ""}


def test_classes_that_sound_like_splits_are_classes(find):
    found = find({"bus/1.png train/2.png test_tube/3.png": None})
    assert [(file.text, file.split) for file in found.files] == [
        ("bus", None),
        ("test_tube", None),
        ("train", None),
    ]
    files = {"x/valid/1.png x/invalid/2.png": None}
    assert texts(find(files, source="x", labels="classes")) == {
        "1.png": ["valid"],
        "2.png": ["invalid"],
    }
