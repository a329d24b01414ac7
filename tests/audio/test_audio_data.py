"""Recordings, manifests, and the segments that come from them."""

import gzip
import json
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from commands import STILLHOUSE
from omegaconf import OmegaConf
from sounds import pitch_of, sine, write_sound
from support import SHORT_AUDIO, card, logged, train

from stillhouse.base.errors import UserError
from stillhouse.builders import DatasetType, get_audio_datasets
from stillhouse.data.audio.asterisk import DEBIAN_FOLDER, read_asterisk
from stillhouse.data.audio.files import converted, read_audio, read_header
from stillhouse.data.audio.manifest import read_manifest
from stillhouse.data.audio.tones import PITCHES, tones
from stillhouse.preparing.audio import prepare_audio

FORMATS = ["wav", "FLAC", "mp3", "ogg", "m4a"]


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_segment_is_read_by_seeking(tmp_path, suffix):
    rate, steps = 8000, range(60)
    ladder = np.concatenate([sine(300 + 50 * n, 2, rate) for n in steps])  # which tells the time
    noise = np.random.default_rng(0).normal(0, 0.02, len(ladder))
    path = write_sound(tmp_path / f"a: Übung [1].{suffix}", ladder + noise, rate)
    assert read_header(path) == pytest.approx((120, rate), abs=0.2)
    read_audio(path, 0, 0.1)
    before = psutil.Process().io_counters().read_chars
    wav, _ = read_audio(path, 100.75, 0.5)
    assert psutil.Process().io_counters().read_chars - before < max(
        path.stat().st_size / 2, 150_000
    )
    assert wav.shape == (1, 4000) and pitch_of(wav, rate) == pytest.approx(2800, abs=4)
    assert wav[:, :200].std() > 0.3 and read_audio(path, 119.5, 5)[0].shape[1] < 6000
    assert read_audio(path, 500, 1)[0].numel() == 0


def test_a_flac_file_that_does_not_state_its_length_is_read(tmp_path):
    data = bytearray(
        write_sound(path := tmp_path / "a.flac", sine(440, 2, 8000), 8000).read_bytes()
    )
    data[22:26] = bytes(4)
    path.write_bytes(data)
    assert read_header(path) == (2, 8000) and read_audio(path, 1.5, 1)[0].shape == (1, 4000)


def test_conversion_keeps_the_pitch_and_mixes_down():
    stereo = torch.tensor(np.stack([sine(440, 1, 44_100), np.zeros(44_100)])).float()
    mono = converted(stereo, 44_100, 16_000, 1)
    assert mono.shape == (1, 16_000) and pitch_of(mono, 16_000) == 440
    assert mono[:, 99:-99].max() == pytest.approx(0.25, abs=0.01)
    assert converted(mono, 16_000, 16_000, 2).equal(mono.expand(2, -1))


def test_an_untidy_folder_is_prepared_and_trains(tmp_path, start):
    source = tmp_path / "my звуки"
    for n, suffix in enumerate(FORMATS):
        rate = (8000, 22_050, 44_100)[n % 3]
        write_sound(
            source / f"{n % 2}/tone.{suffix}", np.tile(sine(440, 1, rate)[:, None], 1 + n % 2), rate
        )
    write_sound(source / "silent.wav", np.zeros(8000), 8000)
    write_sound(source / "click.wav", np.ones((3, 6)) / 2, 96_000)
    for name, content in {
        "empty.wav": b"",
        "text.mp3": b"hello",
        "cover.jpg": b"x",
        "._a.wav": b"",
    }.items():
        (source / name).write_bytes(content)
    output = start(*STILLHOUSE, "prepare", "audio", source.name, "out").succeed()
    assert all(f"Skipped {name}: " in output for name in ("empty.wav", "text.mp3", "cover.jpg"))
    splits = [
        read_manifest(tmp_path / "out" / n / "data.jsonl") for n in ("train", "valid", "evaluate")
    ]
    assert list(map(len, splits)) == [5, 1, 1] and len({r.path for s in splits for r in s}) == 7
    everything = [f"datasource.train={tmp_path / 'out'}", "dataset.sample_on_duration=false"]
    everything += [f"datasource.valid={tmp_path / 'out/train'}", "optim.max_updates=6"]
    run = train("solver=compression", *SHORT_AUDIO, "dset=audio", *everything)
    assert None not in [row["loss"] for row in logged(run)] + [
        *card(run)["scores"]["valid"].values()
    ]
    assert prepare_audio(source, tmp_path / "out")["train"] == splits[0]
    (source / "silent.wav").unlink()
    with pytest.raises(UserError, match="prepared with another source"):
        prepare_audio(source, tmp_path / "out")


@pytest.fixture
def egs(tmp_path, monkeypatch):
    """As AudioCraft lays it out: relative paths, and a gzipped manifest."""
    monkeypatch.chdir(tmp_path)
    rows = []
    for name, seconds, weight in [("a", 1, None), ("b", 3, 1.0), ("c", 2, 3.0)]:
        write_sound(Path(f"dataset/{name}.wav"), np.linspace(0, seconds / 4, seconds * 8000), 8000)
        rows.append({"path": f"dataset/{name}.wav", "duration": seconds, "sample_rate": 8000})
        rows[-1] |= {"amplitude": None, "weight": weight, "info_path": None}
    Path("egs").mkdir()
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))
    Path("egs/data.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    return rows


def loaders(kind=DatasetType.AUDIO, source=None, more=None, **dataset):
    cfg = {"sample_rate": 8000, "datasource": {"train": "egs"} | (source or {})}
    cfg["dataset"] = {"segment_duration": 0.5, "return_info": True} | dataset
    return get_audio_datasets(OmegaConf.create(cfg | (more or {})), kind)


def infos(loader):
    return [info for _, batch in loader for info in batch]


def names(loader):
    return [Path(info.meta.path).stem for info in infos(loader)]


def test_each_split_has_its_own_settings(egs):
    found = loaders(
        return_info=False,
        train={"num_samples": 6, "batch_size": 4},
        valid={"segment_duration": 1, "num_workers": 1},
        generate={"segment_duration": None},
        more={"channels": 2},
    )
    assert [tuple(wav.shape) for wav in found["train"]] == [(4, 2, 4000), (2, 2, 4000)]
    assert [tuple(wav.shape) for wav in found["valid"]] == [(3, 2, 8000)]
    ((wav, whole),) = found["generate"]
    assert [(i.n_frames, i.total_frames) for i in whole] == [(n * 8000, 24_000) for n in (1, 3, 2)]
    assert not wav[0, :, 8000:].any()
    only = loaders(source={"train": "gone", "evaluate": "egs"}, more={"execute_only": "evaluate"})
    assert list(only) == ["evaluate"]


def test_training_is_new_in_each_epoch_and_validation_is_not(egs):
    found = loaders(num_samples=40)
    assert infos(found["train"]) != infos(found["train"])
    assert (
        infos(found["valid"])
        == infos(found["valid"])
        == infos(loaders(num_samples=40, more={"seed": 1})["valid"])
    )
    for wavs, batch in found["valid"]:
        for wav, info in zip(wavs, batch, strict=True):
            assert wav[0, 0] == pytest.approx(info.seek_time / 4, abs=1e-3)
            assert info.n_frames >= 2000 and not wav[:, info.n_frames :].any()


@pytest.mark.parametrize(
    ("by_duration", "by_weight", "odds"),
    [
        (True, True, (1, 3, 6)),
        (True, False, (1, 3, 2)),
        (False, True, (1, 1, 3)),
        (False, False, (1, 1, 1)),
    ],
)
def test_files_are_drawn_by_duration_and_weight(egs, by_duration, by_weight, odds):
    drawn = Counter(
        names(
            loaders(num_samples=900, sample_on_duration=by_duration, sample_on_weight=by_weight)[
                "valid"
            ]
        )
    )
    assert [drawn[name] / 900 for name in "abc"] == pytest.approx(
        np.divide(odds, sum(odds)), abs=0.05
    )


def test_a_permutation_goes_on_across_epochs_at_the_splits_own_batch_size(egs):
    even = {"sample_on_duration": False, "sample_on_weight": False, "permutation_on_files": True}
    loader = loaders(train=even | {"batch_size": 2}, more={"optim": {"updates_per_epoch": 4}})[
        "train"
    ]
    seen = names(loader) + names(loader) + names(loader)
    turns = ["".join(seen[i : i + 3]) for i in range(0, 24, 3)]
    assert (
        len(seen) == 24
        and {"".join(sorted(turn)) for turn in turns} == {"abc"}
        and len(set(turns)) > 1
    )


def test_durations_filter_and_unreadable_files_are_replaced(egs, caplog):
    assert set(
        names(loaders(num_samples=20, min_audio_duration=1.5, max_audio_duration=2.5)["valid"])
    ) == {"c"}
    Path("dataset/b.wav").write_bytes(b"gone")
    assert (
        set(names(loaders(num_samples=40)["valid"])) == {"a", "c"}
        and "dataset/b.wav" in caplog.text
    )
    with pytest.raises(UserError, match=r"10 reads in a row .*b\.wav"):
        names(loaders(min_audio_duration=3)["valid"])


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"source": {"max_sample_rate": 4000}}, "max_sample_rate=4000"),
        ({"source": {"max_channels": 1}, "more": {"channels": 2}}, "max_channels=1"),
        ({"source": {"trian": "egs"}}, "Did you mean 'datasource.train'"),
        ({"source": {"valid": "dataset"}}, "has no data.jsonl"),
        ({"valid": {"segment": 1}}, "Unknown key 'dataset.valid.segment'"),
        ({"permutation_on_files": True}, "needs shuffle=true"),
        ({"kind": "speech"}, "Unknown dataset type"),
    ],
)
def test_bad_settings_are_named(egs, settings, named):
    with pytest.raises(UserError, match=named):
        loaders(**settings)


def test_a_bad_manifest_names_its_line(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('\n{"path": "a", "duration": -1, "sample_rate": 8}')
    with pytest.raises(UserError, match="line 2: duration must be"):
        read_manifest(path)


def test_music_and_sounds_bring_their_sidecars(egs):
    music = {"title": "T", "artist": "A", "key": "", "bpm": "120", "genre": "jazz", "name": "a"}
    music |= {"moods": "calm, sad", "description": "slow", "instrument": "Mix"}
    Path("dataset/a.json").write_text(json.dumps(music))
    whole = {"valid": {"segment_duration": None}}
    first, second, _ = infos(loaders(DatasetType.MUSIC, **whole)["valid"])
    assert (first.bpm, first.key, first.moods, second.description) == (
        120,
        None,
        ["calm", "sad"],
        None,
    )
    assert next(iter(loaders("music", return_info=False)["valid"])).shape == (3, 1, 4000)

    Path("egs/b.json").write_text('{"description": ["dog", "bark"]}')
    with zipfile.ZipFile("notes.zip", "w") as archive:
        archive.writestr("c.json", '{"description": "rain"}')
    egs[2]["info_path"] = "notes.zip:c.json"
    Path("egs/data.jsonl").write_text("\n".join(map(json.dumps, egs)))
    sounds = infos(
        loaders(DatasetType.SOUND, num_samples=60, external_metadata_source="egs")["valid"]
    )
    assert {info.description for info in sounds} == {"slow", "dog", "bark", "rain"}
    assert infos(loaders("music", **whole)["valid"])[2].description == "rain"
    with zipfile.ZipFile("notes.zip", "w") as archive:
        archive.writestr("c.json", '{"description": "rain", "genre": "ambient"}')
    with pytest.raises(UserError, match=r"c\.wav lacks title"):
        infos(loaders("music", **whole)["valid"])
    assert (
        infos(loaders("music", info_fields_required=False, **whole)["valid"])[2].description
        == "rain"
    )


def test_tones_follow_their_captions():
    for tone in tones("valid")[:18]:
        _, pitch, sweep, _ = tone.notes()["description"].split()
        early, late = (pitch_of(*tone.read(start, 0.25)) for start in (0, 0.75))
        assert (early * late) ** 0.5 == pytest.approx(PITCHES[pitch], rel=0.15)
        assert (
            round(np.log2(late / early) / 0.375) == {"falling": -1, "steady": 0, "rising": 1}[sweep]
        )


@pytest.mark.skipif(not DEBIAN_FOLDER.is_dir(), reason="needs asterisk-core-sounds-en-wav")
def test_asterisk_holds_out_every_tenth_utterance():
    kept, held = read_asterisk(DEBIAN_FOLDER)
    assert (len(kept), len(held)) == (495, 56) and not set(kept) & set(held)
