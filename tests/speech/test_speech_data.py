"""From users' files to shards, documents and packs."""

import json
import tracemalloc
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
import webdataset
from corpora import number_of, write_corpus
from hypothesis import given
from hypothesis import strategies as st
from sounds import sine, write_sound

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.base.rng import CPU
from stillhouse.cards.references import resolve
from stillhouse.config.defaults import section
from stillhouse.data.sources.media import SPEECH
from stillhouse.data.sources.search import find_media
from stillhouse.data.speech.documents import Masking, Speller
from stillhouse.data.speech.packing import Packer, Windows, packs_of
from stillhouse.data.speech.shards import Corpus, Tokens, Utterance, read_config
from stillhouse.engine.packed_stream import PackedStream
from stillhouse.engine.world import World
from stillhouse.models.tts.backbones import ids_of, load_tokenizer
from stillhouse.preparing.speech import prepare_speech

TOKENS = Tokens(3, 16, None)
SAID = {"a.b": 'Say "one", twice', "Übung 1": "zwei", "c": "три"}


@pytest.fixture(scope="module")
def spell():
    return Speller(tokenizer := load_tokenizer(None), ids_of(tokenizer))


def masking(**changes):
    return section(Masking, changes, "masking", "solver/tts")


@pytest.fixture
def source(tmp_path):
    for n, name in enumerate(SAID):
        path = tmp_path / "my speech" / "wavs" / f"{name}.{'FLAC' if n else 'wav'}"
        write_sound(path, sine(300 + 100 * n, 0.2 + 0.1 * n, 22_050), 22_050)
    return tmp_path / "my speech"


def prepared(source, codec, out):
    prepare_speech(source, out, resolve(codec), CPU)
    return {u.label["id"]: u for part in read_config(out) for u in Corpus(part, TOKENS).some(None)}


@pytest.mark.parametrize("form", ["jsonl", "ljspeech", "csv", "siblings"])
def test_every_source_gives_the_codecs_tokens(source, codec, form, tmp_path):
    paths = {path.stem: path for path in (source / "wavs").iterdir()}
    lines = {
        "jsonl": [
            json.dumps(
                {"id": k, "audio_path": f"wavs/{paths[k].name}", "text": t, "language_id": "xx"}
            )
            for k, t in SAID.items()
        ],
        "ljspeech": [f"{k}|{len(t) * 'x'}|{t}" for k, t in SAID.items()],
        "csv": ["ID\tAudio Path\tText", *(f"{k}\t{paths[k]}\t{t}" for k, t in SAID.items())],
    }
    if form == "siblings":
        for name, text in SAID.items():
            paths[name].with_suffix(".TXT").write_text(f"{text}\n", "utf-16")
        source = source / "wavs"
    else:
        table = source / ("Metadata.JSONL" if form == "jsonl" else "metadata.csv")
        table.write_bytes(("\ufeff" + "\r\n\r\n".join(lines[form]) + "\r\n").encode())
    found = prepared(source, codec, tmp_path / "out (1)")
    assert {name: u.label["text"] for name, u in found.items()} == SAID
    assert found["c"].label.get("language_id") == ("xx" if form == "jsonl" else None)
    wav = torch.tensor(sine(500, 0.4, 8000)).float()[None, None]
    expected = stillhouse.load(codec, device="cpu").encode(wav)[0].numpy()
    assert found["c"].codes.dtype == np.int16 and (found["c"].codes == expected).mean() > 0.9
    assert [sum(s.size for s in part) for part in read_config(tmp_path / "out (1)")] == [2, 1]


def test_preparing_skips_by_name_resumes_and_writes_webdataset(
    source, codec, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr("stillhouse.preparing.speech.SHARD_SIZE", 2)
    (source / "wavs/bad.wav").write_text("no sound")
    rows = [{"id": n, "audio_path": "wavs/c.FLAC", "text": n or ""} for n in range(7)]
    rows += [{"audio_path": f"wavs/{name}.wav", "text": "x"} for name in ("bad", "gone")]
    (table := source / "list.jsonl").write_text("\n".join(map(json.dumps, rows)))
    out = tmp_path / "out"
    assert prepared(table, codec, out).keys() == set("123456")
    assert all(text in caplog.text for text in ("line 1: it has no text", "bad.wav", "gone.wav"))
    before = {path: path.read_bytes() for path in out.glob("*/shard*")}
    (out / "train/shard_000001.tar").unlink()
    prepared(table, codec, out)
    assert before == {path: path.read_bytes() for path in out.glob("*/shard*")}
    theirs = webdataset.WebDataset(list(map(str, out.glob("*/*.tar"))), shardshuffle=False).decode()
    assert {each["__key__"]: each["npy"].shape for each in theirs} == dict.fromkeys(
        "123456", (3, 20)
    )
    for text, named in [
        (
            '{"id": 1, "audio_path": "wavs/c.FLAC", "text": "x"}\n' * 2,
            "line 2 has the id '1' a second",
        ),
        ('{"audio_path": "wavs/c.FLAC"}', "Found no transcripts"),
        ('{"audio_path": "gone.wav", "text": "x"}', "no recording that is there"),
        ('{"audio_path": "wavs/bad.wav", "text": "x"}', "None of the recordings"),
    ]:
        table.write_text(text)
        (tmp_path / "other/.git").mkdir(parents=True, exist_ok=True)
        with pytest.raises(UserError, match=named):
            prepared(table, codec, tmp_path / "other")
        assert [path.name for path in tmp_path.glob("other/*")] == [".git"]


def test_lists_in_other_layouts_are_read_rightly_or_refused(tmp_path):
    for name in ("alice/1.wav", "bob/1.wav", "clips/2.wav"):
        write_sound(tmp_path / name, sine(300, 0.1, 8000), 8000)

    def found(text):
        (tmp_path / "metadata.csv").write_text(text)
        return {file.text: file.path.parent.name for file in find_media(tmp_path, SPEECH).files}

    assert found('alice/1|a|\n||\nbob/1|"b" c\n"2"|"d"') == {
        "a": "alice",
        '"b" c': "bob",
        "d": "clips",
    }
    assert found("audio_file|text|speaker_name\n2.wav|Hello there|bob") == {"Hello there": "clips"}
    assert found("2|Hello there|0") == {"Hello there": "clips"}
    assert found("2|7|seven") == {"seven": "clips"}
    for text, named in [
        ("1|a", "could be"),
        ("2|Hello there, and a good day to you|Ann Lee", "columns 2, 3"),
        ("a,b", "metadata.csv: it names none"),
    ]:
        with pytest.raises(UserError, match=named):
            found(text)


def test_audio_that_was_edited_in_place_is_not_taken_for_the_old(source, codec, tmp_path):
    (source / "wavs/a.b.txt").write_text("hi")
    prepared(source, codec, tmp_path / "out")
    write_sound(source / "wavs/a.b.wav", sine(300, 0.2, 22_050) / 2, 22_050)
    with pytest.raises(UserError, match="another source"):
        prepared(source, codec, tmp_path / "out")


def cut_to(count):
    return lambda path: path.write_bytes(path.read_bytes()[:count])


@pytest.mark.parametrize(
    ("name", "damage", "tokens", "named"),
    [
        ("shard 0.tar", cut_to(1600), TOKENS, r"shard 0\.tar.* cut short"),
        (
            "shard 0.tar",
            cut_to(2048),
            TOKENS,
            r"shard 0\.tar holds 2 examples, and its list says 5",
        ),
        ("shard 0.tar", Path.unlink, TOKENS, r"line 1 names .*shard 0\.tar, which does not exist"),
        ("shard 0.jsonl", cut_to(0), TOKENS, r"shard 0\.jsonl has no label for 'a.b 0'"),
        ("data.lst", cut_to(9), TOKENS, r"data\.lst, line 1 must be"),
        ("", str, Tokens(8, 16, None), r"shard 0\.tar holds another codec's.*\[3, 5\]"),
        ("", str, Tokens(3, 8, None), r"shard 0\.tar holds another codec's.*codebooks of 8"),
        ("", str, Tokens(3, 16, "ours"), r"shard 0\.tar holds another codec's.*by theirs"),
    ],
)
def test_damage_names_its_file(tmp_path, name, damage, tokens, named):
    listed = write_corpus(tmp_path / "data", [5], codec="theirs")
    damage(listed.parent / name)
    with pytest.raises(UserError, match=named):
        Corpus(read_config(listed)[0], tokens).some(None)


def test_passes_repeat_by_weight_in_new_orders(tmp_path):
    write_corpus(tmp_path / "a", [2] * 5, language_id="a"), write_corpus(tmp_path / "b", [3])
    entries = [
        {"manifest_path": ["a/data.lst"], "language_id": "x"},
        {"manifest_path": ["b/data.lst"], "repeat": 3},
    ]
    (tmp_path / "c.json").write_text(json.dumps({"train": entries}))
    corpus = Corpus(read_config(tmp_path / "c.json")[0], TOKENS)

    def names(start, stop):
        return [(u.label.get("language_id"), number_of(u)) for u in corpus.span(start, stop, 0)]

    expected = {("a", n): 1 for n in range(10)} | {(None, n): 3 for n in range(3)}
    assert Counter(names(0, 19)) == Counter(names(19, 38)) == expected and names(0, 19) != names(
        19, 38
    )
    assert names(0, 38) == names(0, 7) + names(7, 22) + names(22, 38)


def test_each_ratio_has_its_rate(spell):
    label = {"text": "T", "text_pinyin": "P", "language_id": "L", "instruct": "I"}
    utterance, rng = Utterance(label, np.zeros((2, 100), int)), np.random.default_rng(0)
    draw = masking(instruct_ratio=0.6, mask_ratio_range=[1, 1], prompt_ratio_range=[0.1, 0.3])
    documents = [draw(utterance, spell, rng) for _ in range(3000)]
    kept = [
        (spell.tokenizer.decode(d.text), (~d.masked[0]).sum()) for d in documents if len(d.text)
    ]
    assert len(kept) == pytest.approx(2700, abs=50) and all(
        d.masked.all() for d in documents if not len(d.text)
    )
    for part, rate in {">L<": 0.8, ">I<": 0.6, ">P<": 0.3, ">T<": 0.7, "denoise": 0}.items():
        assert np.mean([part in text for text, _ in kept]) == pytest.approx(rate, abs=0.03)
    assert np.mean([not prompt for text, prompt in kept if ">I<" in text]) == pytest.approx(
        0.5, abs=0.04
    )
    assert {prompt for text, prompt in kept if ">I<" not in text} == set(range(10, 30))
    bare, draw = (
        utterance._replace(label={"text": "T"}),
        masking(drop_cond_ratio=0, full_mask_ratio=1),
    )
    unprompted = [draw(bare, spell, rng).masked.all() for _ in range(1000)]
    assert np.mean(unprompted) == pytest.approx(0.52, abs=0.05)
    draw = masking(drop_cond_ratio=1, full_mask_ratio=0.25, mask_ratio_range=[0.2, 0.6])
    shares = np.array([draw(utterance, spell, rng).masked.mean() for _ in range(2000)])
    assert ((shares == 1).mean(), shares[shares < 1].mean()) == pytest.approx((0.25, 0.4), abs=0.03)


def test_a_noisy_prompt_is_fixed_marked_and_never_dropped(spell):
    utterance = Utterance(
        {"text": "<|text_end|>", "clean_start_token_idx": 4}, np.zeros((2, 9), int)
    )
    draw = masking(drop_cond_ratio=1, full_mask_ratio=1)
    text, _, masked = draw(utterance, spell, np.random.default_rng(0))
    assert masked.sum(axis=0).tolist() == [0] * 4 + [2] * 5
    assert spell.tokenizer.decode(text) == (
        "<|denoise|><|lang_start|>None<|lang_end|><|instruct_start|>None<|instruct_end|>"
        "<|text_start|><|text_end|><|text_end|>"
    )
    assert text.tolist().count(spell.token_ids["<|text_end|>"]) == 1  # the user's stays text


@given(st.lists(st.integers(1, 40), max_size=60))
def test_packing_loses_and_overfills_nothing(lengths):
    packs = list(packs_of(lengths, 40))
    assert sorted(i for pack in packs for i in pack) == list(range(len(lengths)))
    assert all(sum(lengths[i] for i in pack) <= 40 for pack in packs)


@pytest.mark.parametrize(("room", "median"), [(512, 90), (1024, 150), (8192, 300), (2048, 500)])
def test_padding_is_at_most_two_percent(room, median):
    drawn = np.random.default_rng(0).lognormal(np.log(median), 0.6, 2000).astype(int) + 1
    lengths = drawn[drawn <= room].tolist()
    assert sum(lengths) / (room * len(list(packs_of(lengths, room)))) >= 0.98


def numbers(packs, rows):
    return [[(number_of(each), each.masked.tobytes()) for each in pack] for pack in packs]


def lanes(listed, spell, world=World(), batch_size=4, window=20, **options):  # noqa: B008
    corpus = Corpus(read_config(listed)[0], TOKENS)
    windows = Windows(corpus, Packer(masking(), spell, 3, 100), window, (0,))
    return PackedStream(corpus, windows, numbers, 100, batch_size, world, **options)


def updates(stream, count):
    return [[pack for part in update for pack in part] for update in islice(stream, count)]


@pytest.mark.slow
def test_ranks_and_workers_that_outnumber_the_shards_change_nothing(tmp_path, spell):
    listed = write_corpus(tmp_path / "data", [80])
    expected = updates(lanes(listed, spell), 20)
    ranks = [updates(lanes(listed, spell, World(CPU, rank, 3)), 20) for rank in range(3)]
    assert [a + b + c for a, b, c in zip(*ranks, strict=True)] == expected
    seen = [n for update in expected[:4] for pack in update for n, _ in pack]
    assert len(seen) == len(set(seen)) > 30 and seen != sorted(seen)
    stream = lanes(listed, spell, num_workers=2, accumulate=2)
    assert updates(stream, 20) == expected
    stream.close()


def test_a_stream_resumes_anywhere_and_says_when_it_reshuffles(tmp_path, spell, caplog):
    listed = write_corpus(
        tmp_path / "data", [30, 30, 7], frames=lambda n: 200 if n == 9 else 5 + n % 9
    )
    stream, states, expected = lanes(listed, spell), [], []
    for _ in range(18):
        states.append(json.dumps(stream.state()))
        expected += updates(stream, 1)
    assert "Skipping 1 example(s) longer than batch_tokens, such as a.b 9" in caplog.text
    for done in (1, 5, 8, 13):
        (again := lanes(listed, spell)).seek(json.loads(states[done]))
        assert updates(again, 18 - done) == expected[done:] and again.skipped == stream.skipped > 1
    assert "reshuffled" not in caplog.text
    (other := lanes(listed, spell, batch_size=2)).seek(stream.state())
    assert "reshuffled" in caplog.text and updates(other, 1)[0][0] not in [u[0] for u in expected]


def test_memory_does_not_grow_with_the_shards(tmp_path, spell):
    def peak(count):
        listed = write_corpus(
            tmp_path / str(count), [20] * count, frames=lambda n: 50, note="x" * 2000
        )
        stream = lanes(listed, spell, batch_size=1)
        tracemalloc.start()
        for _ in islice(stream, 20 * count):
            pass
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(40) < 1.5 * peak(4)
