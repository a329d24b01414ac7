"""Damaged recordings are skipped and named, and long ones are streamed."""

import json
import os
import struct
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from omegaconf import OmegaConf
from sounds import sine, write_sound
from support import solver_arguments, train

from stillhouse.base.errors import UserError
from stillhouse.builders import get_audio_datasets
from stillhouse.data.audio import files
from stillhouse.data.audio.damage import DamageLog, are_many
from stillhouse.data.audio.manifest import Recording
from stillhouse.models.audio.codec import Codec
from stillhouse.pipelines.coding import encoded, encoded_recording

RATE = 8000
TONE = sine(440, 2, RATE)


def write_manifest(recordings, path):
    path.write_text("".join(json.dumps(asdict(each)) + "\n" for each in recordings))


def cut(path, share=0.4):
    os.truncate(path, int(path.stat().st_size * share))
    return path


def spoil(path):
    soundfile.write(
        path, np.where(np.arange(len(TONE)) % 4000 == 3999, np.nan, TONE), RATE, "FLOAT"
    )


def shorten(path):
    write_sound(path, TONE[:6000], RATE)


def loader(folder, durations, **dataset):
    rows = [Recording(str(folder / f"{n}.wav"), s, RATE) for n, s in enumerate(durations)]
    write_manifest(rows, folder / "data.jsonl")
    cfg = {"sample_rate": RATE, "datasource": {"valid": str(folder)}, "execute_only": "valid"}
    cfg["dataset"] = {"num_samples": 48, "return_info": True} | dataset
    return get_audio_datasets(OmegaConf.create(cfg))["valid"]


def drawn(batches):
    return [(Path(i.meta.path).name, i.seek_time, i.n_frames) for _, b in batches for i in b]


@pytest.fixture
def five(tmp_path):
    return [write_sound(tmp_path / f"{n}.wav", TONE, RATE) for n in range(5)]


@pytest.mark.parametrize("damage", [cut, spoil, shorten, os.unlink])
def test_a_few_damaged_files_are_skipped_and_many_stop(tmp_path, five, damage, caplog):
    before = drawn(loader(tmp_path, [2] * 5))
    damage(five[0])
    after = drawn(loader(tmp_path, [2] * 5))
    assert all(new == old or old[0] == "0.wav" for new, old in zip(after, before, strict=True))
    assert "0.wav" not in {name for name, *_ in after}
    assert caplog.text.count("0.wav") == 1 and "1 of the 5 recordings" in caplog.text
    damage(five[1]), damage(five[2])
    with pytest.raises(UserError, match="3 of 5 checked"):
        loader(tmp_path, [2] * 5)


@pytest.mark.parametrize("damage", [cut, spoil])
def test_damage_that_workers_find_is_logged(tmp_path, five, damage, caplog):
    alone, workers = (loader(tmp_path, [2] * 5, num_workers=n) for n in (0, 2))
    damage(five[0])
    found = drawn(workers)
    assert caplog.text.count("0.wav") == 1 and found == drawn(alone)
    assert min(frames for *_, frames in found) >= RATE / 2


def test_a_wild_duration_does_not_use_up_the_retries(tmp_path, five):
    assert len(drawn(loader(tmp_path, [1e6, 2, 2, 2, 2]))) == 48


def test_rounded_durations_and_silence_are_sound(tmp_path, caplog):
    write_sound(tmp_path / "0.wav", np.zeros(round(1.6 * RATE)), RATE)
    write_sound(tmp_path / "1.wav", TONE[: round(1.26 * RATE)], RATE)
    found = drawn(loader(tmp_path, [2, 1.3], segment_duration=0.2))
    assert len({name for name, *_ in found}) == 2 and all(frames for *_, frames in found)
    assert "Cannot read" not in caplog.text


def test_the_rule_and_the_log_suit_any_size(caplog):
    for most, total in [(1, 2), (2, 5), (3, 20), (100_000, 10**6)]:
        assert not are_many(most, total) and are_many(most + 1, total)
    log = DamageLog("are bad")
    for number in range(9000):
        log.add({f"{number}.wav": "it is empty"})
    assert len(caplog.records) <= 20


def test_a_huge_file_is_not_read_whole(tmp_path, five):
    with pytest.raises(UserError, match="limit of 30 minutes"):
        loader(tmp_path, [36_000], segment_duration=None)


@pytest.mark.parametrize("suffix", ["wav", "aiff", "rf64", "flac", "mp3"])
def test_a_probe_measures_what_a_truncated_file_holds(tmp_path, suffix):
    noise = np.random.default_rng(0).normal(0, 0.1, 10 * RATE)
    path = write_sound(tmp_path / f"a.{suffix}", noise, RATE)
    assert files.probe(path) == pytest.approx((10, RATE, 10), abs=0.2)
    found = files.probe(cut(path))
    assert found.duration == pytest.approx(4, abs=0.6)
    assert found.claimed == pytest.approx(10, abs=0.01)


def test_a_probe_refuses_nothing_and_nan(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", np.zeros(0), RATE)
    for content in (path.read_bytes(), path.read_bytes() + b"LIST\4\0\0\0INFO", b""):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="it is empty"):
            files.probe(path)
    spoil(path)
    for read in (files.probe, files.read_audio):
        with pytest.raises(ValueError, match="NaN"):
            read(path)


@pytest.mark.parametrize(
    ("size", "stated"),
    [(64_000, 0), (64_000, 2**32 - 1), *[(2**32 + 64_000, n) for n in (0, 2**32 - 1, 64_000)]],
)
def test_a_wav_is_read_past_a_wrong_size(five, size, stated):
    path, (tone, _) = five[0], files.read_audio(five[0])
    data = path.read_bytes()
    with path.open("wb") as file:  # sparse
        file.write(data[:40] + struct.pack("<I", stated))
        file.seek(44 + size - len(data[44:]))
        file.write(data[44:])
    seconds = size / 2 / RATE
    assert files.probe(path) == (seconds, RATE, seconds)
    assert files.read_audio(path, seconds - 2, 5)[0].equal(tone)


class Smoothing(Codec):
    """A codec whose codes depend on the samples around each frame."""

    def encode(self, wav, codebooks=None):
        return (torch.nn.functional.avg_pool1d(wav, 301, self.hop, 150) * 1e6).long()


@pytest.mark.parametrize(("suffix", "rate"), [("wav", RATE), ("flac", 11_025), ("m4a", 22_050)])
def test_pieces_encode_as_the_whole_does(tmp_path, monkeypatch, suffix, rate):
    codec = Smoothing(RATE, 1, 100, 1, 2, 1)
    codec.weight = torch.nn.Parameter(torch.zeros(1))
    noise = np.random.default_rng(0).normal(0, 0.1, (7 * rate + 13, 2))
    recording = Recording(str(write_sound(tmp_path / f"a.{suffix}", noise, rate)), 0, 0)
    wav = files.converted(*recording.read(0, None), RATE, 1)
    monkeypatch.setattr(files, "_PIECE_SAMPLES", 9000)
    for piece_s in (60, 1):
        codes, seconds = encoded_recording(codec, recording, piece_s=piece_s)
        assert codes.equal(encoded(codec, wav[None])[0]) and seconds == wav.shape[1] / RATE


@pytest.mark.slow
def test_a_run_with_workers_and_a_cache_logs_what_it_skips(tmp_path, five, lm_parts, monkeypatch):
    monkeypatch.setattr("stillhouse.data.audio.segments._SCANNED", 0)  # as in a large set
    loader(tmp_path, [2] * 5)
    spoil(five[0])
    argv = [*solver_arguments("audiogen", lm_parts), "dset=audio", f"datasource.train={tmp_path}"]
    argv += ["cache.use=true", "dataset.train.aug_p=0", "dataset.train.num_workers=1"]
    run = train(*argv, "optim.max_updates=8")
    log = "".join(path.read_text() for path in run.rglob("*.log*"))
    assert "0.wav: it has samples that are NaN" in log
    assert "1 of the 5 recordings of train" in log and "go uncached" in log
