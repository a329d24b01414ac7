"""Audio files far longer than memory: reconstructed in pieces, read in part, or refused."""

import struct

import pytest
import soundfile
import torch
from support import assert_identical, solver_arguments

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.cli.sample import write_samples
from stillhouse.pipelines import long_files, sounds
from stillhouse.pipelines.sound_files import write_pieces

RATE = 8000


@pytest.fixture
def ten_hours(tmp_path):
    """A sparse file: ten seconds of noise, and then silence."""
    soundfile.write(path := tmp_path / "long.wav", torch.rand(10 * RATE) - 0.5, RATE, "PCM_16")
    with path.open("r+b") as file:
        file.truncate(44 + (size := 2 * 36_000 * RATE))
        for place, value in ((4, size + 36), (40, size)):
            file.seek(place)
            file.write(struct.pack("<I", value))
    return path


@pytest.mark.parametrize(("rate", "seconds"), [(RATE, 0.3), (RATE, 2.01), (44_100, 3.5)])
def test_pieces_join_into_the_whole(rate, seconds, codec, tmp_path, monkeypatch):
    monkeypatch.setattr(long_files, "PIECE_S", 1.0)
    monkeypatch.setattr(long_files, "_MARGIN_S", 0.5)
    source, pipe = tmp_path / "in.wav", stillhouse.load(codec)
    soundfile.write(source, torch.rand(round(seconds * rate), 2) - 0.5, rate)
    wav = sounds.read_sound(source, 0, 9, pipe.sample_rate, 1)
    whole = pipe.decode(pipe.encode(wav[None]))[0, :, : wav.shape[1]]
    pieces = list(long_files.reconstructed(pipe, source))
    assert len(pieces) == max(round(seconds), 1)
    torch.testing.assert_close(torch.cat(pieces, dim=1), whole, rtol=0, atol=1e-4 * (seconds > 1))
    write_samples(str(codec), [], 1, tmp_path / "out.wav", {}, {"audio_prompt": source})
    assert soundfile.info(tmp_path / "out.wav").frames == wav.shape[1]


def test_a_long_prompt_or_voice_is_refused_unread(ten_hours, finished, lm_parts, monkeypatch):
    monkeypatch.delattr(sounds, "read_audio")
    lm = stillhouse.load(finished(*solver_arguments("musicgen", lm_parts)))
    with pytest.raises(UserError, match=r"at most 600 s long, and .*long\.wav lasts 36,000"):
        lm.generate("a", audio_prompt=ten_hours)
    tts = stillhouse.load(finished(*solver_arguments("tts", lm_parts[0])))
    with pytest.raises(UserError, match="at most 60 s long"):
        tts.generate("a", voice=ten_hours, voice_text="b")


def test_a_melody_is_read_as_far_as_it_is_used(ten_hours, finished, lm_parts, monkeypatch, caplog):
    lm = stillhouse.load(finished(*solver_arguments("musicgen", lm_parts)))
    clips = lm.generate("a", melody=ten_hours, duration=0.6)
    assert "Only the first" in caplog.text
    monkeypatch.setattr(lm, "_heard_s", lambda _: 20)
    assert_identical(clips, lm.generate("a", melody=ten_hours, duration=0.6))


def test_more_than_a_wav_header_can_count_is_written_as_rf64(tmp_path):
    write_pieces([torch.zeros(2, 5)] * 2, path := tmp_path / "a.wav", RATE, 2, length=2**30)
    assert (soundfile.info(path).format, soundfile.info(path).frames) == ("RF64", 10)
