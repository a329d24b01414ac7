"""`stillhouse encode` and `decode`, and the formats that sound is written in."""

import numpy as np
import pytest
import soundfile
import torch
from commands import STILLHOUSE
from hypothesis import given
from hypothesis import strategies as st
from sounds import sine
from support import SHORT_AUDIO, SMALL_CODEC

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.cli.codes import decode, encode
from stillhouse.pipelines import long_files
from stillhouse.pipelines.code_files import CodeFile, Header, write_codes
from stillhouse.pipelines.sound_files import write_sound


@given(st.integers(1, 13), st.integers(1, 5), st.lists(st.integers(0, 9), min_size=1), st.data())
def test_any_stretch_of_codes_reads_back(tmp_path_factory, bits, streams, sizes, data):
    codes = torch.randint(1 << bits, (streams, sum(sizes)))
    form = {"sample_rate": 8, "channels": 1, "hop": 2, "streams": streams, "bits": bits}
    path = tmp_path_factory.mktemp("codes") / "a"
    pieces = [(piece, 2 * piece.shape[1]) for piece in codes.split(sizes, dim=1)]
    write_codes(path, Header(codec="é", digest="", **form), pieces)
    file, first = CodeFile.open(path), data.draw(st.integers(0, sum(sizes)))
    assert file.read(first, 7).equal(codes[:, first : first + 7])
    assert path.stat().st_size - file.start == -(-codes.numel() * bits // 8)


@pytest.fixture
def recording(codec, tmp_path):
    """Two channels of 1.2345 s, at the codec's rate."""
    rate = stillhouse.load(codec, device="cpu").sample_rate
    samples = np.stack([sine(300, 1.2345, rate), sine(900, 1.2345, rate)], axis=1)
    soundfile.write(path := tmp_path / "my song é.WAV", samples, rate, "FLOAT")
    return path


def test_the_commands_give_each_channel_back_at_its_length(codec, recording, start, tmp_path):
    start(*STILLHOUSE, "encode", str(codec), str(recording), "new/a.codes").succeed()
    start(*STILLHOUSE, "decode", str(codec), "new/a.codes", "b.flac").succeed()
    wav, pipe = torch.tensor(soundfile.read(recording)[0]).T, stillhouse.load(codec, device="cpu")
    expected = pipe.decode(pipe.encode(wav[:, None]))[:, 0, : wav.shape[1]]
    decoded = torch.tensor(soundfile.read(tmp_path / "b.flac", dtype="float32")[0]).T
    torch.testing.assert_close(decoded, expected, atol=1e-4, rtol=0)


def test_a_long_recording_passes_in_pieces(codec, recording, tmp_path, monkeypatch):
    outputs = []
    for piece_s in (60, 0.3):
        monkeypatch.setattr(long_files, "PIECE_S", piece_s)
        encode(str(codec), recording, codes := tmp_path / f"{piece_s}.codes", 2, "cpu")
        decode(str(codec), codes, out := tmp_path / f"{piece_s}.wav", "cpu")
        outputs.append((CodeFile.open(codes).read(0, 999), soundfile.read(out)[0]))
    assert outputs[0][0].shape[0] == 4 and len(outputs[1][1]) == soundfile.info(recording).frames
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)


def test_a_stereo_codec_keeps_both_channels(finished, recording, tmp_path):
    run = finished("solver=compression", *SHORT_AUDIO, *SMALL_CODEC, "channels=2", "optim.epochs=1")
    encode(str(run), recording, tmp_path / "a.codes", None, "cpu")
    decode(str(run), tmp_path / "a.codes", tmp_path / "a.wav", "cpu")
    assert soundfile.read(tmp_path / "a.wav")[0].shape == soundfile.read(recording)[0].shape
    assert CodeFile.open(tmp_path / "a.codes").header.streams == 3


def test_wrong_files_and_other_codecs_are_refused(codec, finished, teacher, recording, tmp_path):
    encode(str(codec), recording, codes := tmp_path / "a.codes", None, "cpu")
    whole, out = codes.read_bytes(), tmp_path / "out.wav"
    other = finished("solver=compression", *SHORT_AUDIO, *SMALL_CODEC, "optim.max_updates=1")
    with pytest.raises(UserError, match=f"another codec: compression {codec.name}"):
        decode(str(other), codes, out, "cpu")
    for content, named in [
        (whole[:-1], "cut short"),
        (whole[:-1] + bytes([whole[-1] ^ 255]), "not those that were written"),
        (whole[:30], "header cannot be read"),
        (whole.replace(b'"format_version":1', b'"format_version":9'), "version 9"),
        (recording.read_bytes(), "not a file of codes"),
    ]:
        codes.write_bytes(content)
        with pytest.raises(UserError, match=named):
            decode(str(codec), codes, out, "cpu")
    soundfile.write(empty := tmp_path / "empty.wav", np.zeros(0), 8000)
    for arguments, named in [
        ((codec, empty, tmp_path / "b", None), "it is empty"),
        ((codec, tmp_path / "none.wav", tmp_path / "b", None), "No such file"),
        ((codec, recording, tmp_path / "b", 4), "more than this codec's 3"),
        ((codec, recording, out, None), "codes, and not audio"),
        ((codec, recording, tmp_path / "song.M4A", None), "codes, and not audio"),
        ((teacher, recording, tmp_path / "b", None), "not a codec"),
    ]:
        with pytest.raises(UserError, match=named):
            encode(str(arguments[0]), *arguments[1:], "cpu")
    assert not out.exists() and not (tmp_path / "b").exists()


@pytest.mark.parametrize(("suffix", "kind"), [(".flac", "FLAC"), (".OGG", "OGG"), (".mp3", "MP3")])
def test_the_suffix_chooses_the_format(suffix, kind, tmp_path):
    wav = torch.tensor(np.stack([sine(300, 5, 16_000), sine(900, 5, 16_000)]))
    write_sound(wav, path := tmp_path / f"a{suffix}", 16_000)
    assert soundfile.info(path).format == kind
    assert (torch.tensor(soundfile.read(path)[0]).T - wav).abs().mean() < 0.02


def test_what_a_format_cannot_hold_is_refused(tmp_path):
    with pytest.raises(UserError, match="FLAC cannot hold 9 channels"):
        write_sound(torch.zeros(9, 9), tmp_path / "a.flac", 8000)
    with pytest.raises(UserError, match=r"MP3 cannot hold 1 channel.s. at 4000 Hz"):
        write_sound(torch.zeros(1, 9), tmp_path / "a.mp3", 4000)
