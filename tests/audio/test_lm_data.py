"""Captions, their augmentations, and the caches."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from sounds import sine, write_sound
from support import SHORT_AUDIO, SMALL_CODEC, assert_same_run, logged, solver_arguments, train

from stillhouse.base.errors import UserError
from stillhouse.base.schema import plain
from stillhouse.builders import get_audio_datasets, get_solver
from stillhouse.config.compose import compose
from stillhouse.models.audio.codec import Codec
from stillhouse.models.encoders import Encoders
from stillhouse.preparing.audio import prepare_audio


@pytest.fixture
def source(tmp_path):
    for n, name in enumerate(["a.b.wav", "Übung [1].FLAC", "c.wav", "d.wav", "e.wav"]):
        write_sound(tmp_path / "my clips" / name, sine(300 + 100 * n, 1, 8000), 8000)
    return tmp_path / "my clips"


def dataset(source, kind, **settings):
    """All of the folder, as one split."""
    splits = prepare_audio(source, out := source.with_name("prepared"))
    lines = ((out / name / "data.jsonl").read_text() for name in splits if name != "generate")
    (manifest := out / "all.jsonl").write_text("".join(lines))
    cfg = {"sample_rate": 8000, "datasource": {"train": str(manifest)}, "execute_only": "valid"}
    cfg["dataset"] = {"info_fields_required": False, "return_info": True, **settings}
    return get_audio_datasets(cfg, kind)["valid"].dataset


def infos(data):
    return [data.segment(n)[1] for n in range(len(data))]


@pytest.mark.parametrize("kind", ["music", "sound"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.csv", '\ufeffFile Name;Caption\r\n\r\na.b.wav;"one; two"\r\nc.wav;\r\n'),
        ("Mine.JSONL", '{"path": "a.b.wav", "description": "one;  two"}\n\n'),
    ],
)
def test_captions_come_from_a_table_a_sidecar_or_a_text_file(source, kind, name, text, caplog):
    (source / name).write_bytes(text.encode())
    (source / "prices.csv").write_text("item,price\nharp,3\n")
    (source / "a.b.json").write_text('{"description": "hidden"}')
    (source / "Übung [1].TXT").write_bytes("\ufeffсобака\r\nbarks\r\n".encode())  # noqa: RUF001
    (source / "c.json").write_text('{"description": "a harp"}')
    (source / "c.txt").write_text("hidden")
    (source / "d.wav.txt").write_text("a bell")
    data = dataset(source, kind, segment_duration=None)
    assert {i.description for i in infos(data)} == {
        "one; two",
        "собака barks",
        "a harp",
        "a bell",
        None,
    }
    data.report_captions()
    assert (
        "1 of the 5 recordings of valid have no caption" in caplog.text and "e.wav" in caplog.text
    )
    assert "Skipped prices.csv: it names none" in caplog.text
    before = data.fingerprint()
    (source / "e.txt").write_text("now it has")
    assert dataset(source, kind, segment_duration=None).fingerprint() != before


def test_a_file_may_have_several_captions_and_a_short_name(source):
    (source / "inner").mkdir()
    (source / "c.wav").rename(source / "inner" / "c.wav")
    (source / "a.csv").write_text("file_name,caption,caption_2\nc.wav,one,two\nC,one ,\n")
    (source / "metadata.json").write_text('[{"file": "inner/c", "text": ["three"]}]')
    found = {i.description for i in infos(dataset(source, "sound", num_samples=99))}
    assert found == {"one", "two", "three", None}


def test_a_sidecar_that_says_nothing_is_no_caption(source, caplog):
    for name, text in {"c": " ", "d": [""], "e": "None"}.items():
        notes = {"description": text, "key": "None", "bpm": "nan"}
        (source / f"{name}.json").write_text(json.dumps(notes))
    (source / "c.txt").write_text("a harp")
    data = dataset(source, "music", segment_duration=None, merge_text_p=1)
    data.report_captions()
    assert {i.description for i in infos(data)} == {"a harp", None} and "4 of the 5" in caplog.text
    (source / "d.json").write_text('{"description": {"en": "a bell"}}')
    with pytest.raises(UserError, match=r"d\.json: description must be a text"):
        dataset(source, "music").report_captions()


def test_a_broken_table_names_its_line(source):
    (source / "captions.csv").write_text("file,text\nc.wav,a harp, plucked\n")
    with pytest.raises(UserError, match="line 2: more cells"):
        dataset(source, "sound")


def test_fields_merge_into_the_text(source):
    for path in list(source.iterdir()):
        notes = {"description": "Calm.", "bpm": "120.0", "moods": ["warm", "slow"], "title": "x"}
        path.with_suffix(".json").write_text(json.dumps(notes))

    def texts(**settings):
        return Counter(
            i.description for i in infos(dataset(source, "music", num_samples=300, **settings))
        )

    assert texts(merge_text_p=1).keys() == {
        "Calm. bpm: 120. moods: warm, slow",
        "Calm. moods: warm, slow. bpm: 120",
    }
    assert texts(merge_text_p=0.25)["Calm."] == pytest.approx(225, abs=25)
    assert texts(merge_text_p=1, drop_other_p=1, drop_desc_p=1).keys() == {"Calm."}
    assert not any("Calm" in text for text in texts(merge_text_p=1, drop_desc_p=1))
    assert texts(word_dropout=0.3)[None] == pytest.approx(90, abs=25)


def test_sounds_mix_in_pairs_at_the_drawn_levels(source):
    for path in list(source.iterdir()):
        path.with_suffix(".txt").write_text(path.stem[0])
    pitches = dict(zip("aÜcde", range(300, 800, 100), strict=True))
    settings = {"mix_snr_low": 6, "mix_snr_high": 7, "mix_min_overlap": 1, "min_segment_ratio": 1}
    data = dataset(source, "sound", num_samples=120, aug_p=0.5, **settings)
    mixes = [each for each in map(data.segment, range(120)) if each[1].mixed]
    assert 45 < len(mixes) < 75
    for wav, info in mixes:
        assert wav.shape == (1, 8000) and -35.01 < 20 * wav.std().log10() < -15.99
        if len(names := info.description.split()) == 2:
            first, second = (np.abs(np.fft.rfft(wav[0].numpy()))[pitches[n]] for n in names)
            assert 20 * np.log10(first / second) == pytest.approx(6, abs=0.05)


def test_a_mixture_limits_negative_peaks_and_takes_silence(tmp_path):
    click = np.zeros(8000)
    click[100] = -0.9
    for name, samples in {"a": click, "b": click, "c": 0 * click}.items():
        write_sound(tmp_path / "clicks" / f"{name}.wav", samples, 8000)
    data = dataset(tmp_path / "clicks", "sound", num_samples=40, aug_p=1, min_segment_ratio=1)
    assert data.read(list(range(40))).x.min() == pytest.approx(-0.99)


def test_with_a_cache_no_frozen_model_runs_again(source, lm_parts, finished, outputs, monkeypatch):
    for path in list(source.iterdir()):
        path.with_suffix(".txt").write_text(f"a {path.stem}")
    prepare_audio(source, out := source.with_name("prepared"))
    argv = [*solver_arguments("audiogen", lm_parts), "dset=audio", f"datasource.train={out}"]
    argv += ["cache.use=true", "dataset.train.aug_p=0", "optim.max_updates=4"]
    first = train(*argv).rename(outputs / "first")
    entries = list(outputs.glob("cache/tokens_v1_*/*/*"))
    assert len(entries) == 5
    entries[0].write_bytes(b"damaged")
    assert_same_run(train(*argv), first)

    solver = get_solver(plain(compose(argv).cfg))
    rows = solver.evaluator.splits["train"].read(list(range(16)))
    with monkeypatch.context() as patch:
        patch.setattr(Codec, "encode", None), patch.setattr(Encoders, "embed_one", None)
        assert solver.evaluator.preprocessor.inputs(rows).x.shape == (16, 3, 13)
    other = finished("solver=compression", *SHORT_AUDIO, *SMALL_CODEC, "optim.max_updates=1")
    assert logged(train(*argv, f"compression_model_checkpoint={other}")) != logged(first)
    assert [len(list(outputs.glob(f"cache/{kind}_*"))) for kind in ("tokens", "texts")] == [2, 1]


def test_cached_tokens_are_the_whole_recordings(source, lm_parts, monkeypatch):
    monkeypatch.setattr("stillhouse.pipelines.lm_preprocessor._PIECE_S", 0.3)
    write_sound(source / "c.wav", torch.randn(8000).clamp(-3, 3) / 4, 8000)
    data = dataset(source, "sound", segment_duration=None)
    argv = [*solver_arguments("audiogen", lm_parts), "cache.use=true"]
    preprocessor, rows = (
        get_solver(plain(compose(argv).cfg)).evaluator.preprocessor,
        data.read(list(range(5))),
    )
    whole = preprocessor.encode(rows.x)
    assert preprocessor.inputs(rows).x.equal(whole)
    later = [replace(info, seek_time=0.405, n_frames=800) for info in rows.cond]
    codes = preprocessor.inputs(rows._replace(x=rows.x[..., :1600], cond=later)).x
    assert codes[..., :5].equal(whole[..., 20:25]) and (codes[..., 5:] == 16).all()
