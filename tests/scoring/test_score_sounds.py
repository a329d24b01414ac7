import shutil

import numpy as np
import pystoi
import pytest
import soundfile
import torch
import transformers
from scipy import linalg, signal
from scorers import score, warned, write_listing, write_whisper, write_x_vectors
from sounds import sine, write_sound
from torchmetrics.functional.audio import scale_invariant_signal_noise_ratio
from torchmetrics.functional.text import word_error_rate
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from stillhouse.base.errors import UserError
from stillhouse.cli import app
from stillhouse.data.audio.asterisk import DEBIAN_FOLDER
from stillhouse.scoring import networks

RATE = 16_000


def voice(pitch, formant, seconds=1.0, rate=RATE):
    """Harmonics under one resonance, in syllables."""
    harmonics = np.arange(pitch, 3500, pitch)
    wav = sum(sine(f, seconds, rate, 0.1 / (1 + ((f - formant) / 150) ** 2)) for f in harmonics)
    return wav * (0.6 + sine(4, seconds, rate, 0.4))


def noisy(wav, level, seed=0):
    return wav + level * np.random.default_rng(seed).standard_normal(wav.shape)


def saved(folder, wavs, name="{}.wav"):
    for n, wav in enumerate(wavs):
        write_sound(folder / name.format(n), wav, RATE)
    return folder


def read(folder):
    return [soundfile.read(path)[0] for path in sorted(folder.glob("*.wav"))]


@pytest.fixture
def whisper(shared, monkeypatch, tmp_path):
    """The defaults are a tiny Whisper's features, and other models that cannot be had."""
    folder = shared("tiny whisper", write_whisper)
    monkeypatch.setitem(networks.DEFAULTS, "sounds", str(folder))
    for flag in ("--asr-model", "--speaker-model"):
        monkeypatch.setitem(networks.DEFAULTS, flag, str(tmp_path / "no model"))
    return folder


@pytest.fixture
def real(tmp_path):
    return saved(tmp_path / "real", [voice(100 + 30 * n, 600, 1 + n / 2) for n in range(3)])


def log_mel(wav):
    bank = mel_filter_bank(513, 64, 64, RATE / 2, RATE, None, "htk")
    padded = np.pad(wav, 384, mode="reflect")
    padded = np.pad(padded, (0, (1024 - len(padded)) % 256))
    power = spectrogram(padded, window_function(1024), 1024, 256, power=2, center=False)
    return np.log10(1e-5 + bank.T @ power)


def test_scores_are_those_of_other_libraries(whisper, real, tmp_path):
    fake = saved(tmp_path / "fake", [noisy(wav, 0.02 + n / 50) for n, wav in enumerate(read(real))])
    report, pairs = score(fake, real), list(zip(read(fake), read(real), strict=True))
    encoder = transformers.WhisperModel.from_pretrained(whisper).encoder.requires_grad_(False)

    def frames(wav):
        inputs = transformers.WhisperFeatureExtractor()(
            wav, sampling_rate=RATE, return_tensors="pt"
        )
        return encoder(inputs.input_features).last_hidden_state[0, : len(wav) // 320].double()

    a, b = (np.concatenate([frames(wav) for wav in side]) for side in zip(*pairs, strict=True))
    p, q = np.cov(a.T), np.cov(b.T)
    fad = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(p + q - 2 * linalg.sqrtm(p @ q).real)
    expected = {
        "fd": fad,
        "sisnr": [scale_invariant_signal_noise_ratio(*map(torch.tensor, pair)) for pair in pairs],
        "stoi": [pystoi.stoi(theirs, ours, RATE) for ours, theirs in pairs],
        "mel": [np.abs(log_mel(ours) - log_mel(theirs)).mean() for ours, theirs in pairs],
    }
    for name, values in expected.items():
        assert report[name] == pytest.approx(np.mean(values), rel=2e-3), name
    assert report["counts"] == {"sisnr": 3, "stoi": 3, "mel": 3}
    assert warned(report, "Too few samples for fd") and "wer" in report["left_out"]


def test_pairs_are_found_across_formats_rates_and_folders(whisper, real, tmp_path):
    fake, (first, second, third) = tmp_path / "fake", read(real)
    stereo = np.stack([signal.resample_poly(first, 3, 1)] * 2, axis=1)
    write_sound(fake / "0.FLAC", stereo, 3 * RATE)
    write_sound(fake / "sub folder" / "1.wav", second, RATE)
    write_sound(fake / "2.wav", third[:RATE], RATE)
    write_sound(fake / "other.MP3", sine(300, 0.5, 22050), 22050)
    (fake / "empty.wav").touch()
    (fake / "broken.ogg").write_text("no sound")
    report = score(fake, real)
    assert report["sisnr"] > 40 and report["stoi"] > 0.99 and report["counts"]["sisnr"] == 3
    assert report["samples"] == 4 and set(report["unreadable"]) == {"empty.wav", "broken.ogg"}
    assert warned(report, "to pair with: other.MP3") and warned(report, "differ in length", "2.wav")


def test_silence_and_the_briefest_sounds_are_scored(whisper, real, shared, tmp_path):
    fake = saved(tmp_path / "fake", [np.zeros(RATE), np.ones(1), sine(500, 0.002, RATE)])
    write_listing(fake, [{"file": f"{n}.wav", "voice": f"{2 - n}.wav"} for n in range(3)])
    report = score(fake, real, "--speaker-model", shared("tiny x-vectors", write_x_vectors))
    assert report["samples"] == report["counts"]["speaker_similarity"] == 3
    assert report["sisnr"] < -40 and None not in report.values()


def test_prepared_sounds_score_as_their_files_do(whisper, real, tmp_path):
    fake = saved(tmp_path / "fake", [noisy(voice(120, 900), 0.01)], "sample {}.wav")
    app(["prepare", "audio", str(real), str(tmp_path / "prepared")], standalone_mode=False)
    prepared, loose = score(fake, tmp_path / "prepared"), score(fake, real)
    assert prepared["fd"] == pytest.approx(loose["fd"]) and prepared["real_samples"] == 3
    assert "sisnr" not in loose and "sisnr" in loose["left_out"]


def test_speaker_similarity_is_the_cosine_with_each_rows_voice(whisper, real, shared, tmp_path):
    fake = saved(tmp_path / "fake", [voice(110, 500)], "sample {}.wav")
    voices = saved(tmp_path / "my voices", [0.3 * voice(110, 520, 1.5), voice(230, 1800)])
    folder = shared("tiny x-vectors", write_x_vectors)

    def against(name, *flags):
        row = {"file": "sample 0.wav", "prompt": "hello", "seed": 0}
        write_listing(fake, [row | {"voice": f"../my voices/{name}"}])
        return score(fake, real, *flags)

    same, other = against("0.wav"), against("1.wav", "--speaker-model", folder)
    assert same["speaker_similarity_mfcc"] > 0.9 > 0.5 > other["speaker_similarity_mfcc"]
    assert {"wer", "speaker_similarity"} <= same["left_out"].keys()
    model = transformers.WavLMForXVector.from_pretrained(folder).requires_grad_(False)
    extractor = transformers.Wav2Vec2FeatureExtractor()
    a, b = (
        model(**extractor(wav, sampling_rate=RATE, return_tensors="pt")).embeddings
        for wav in (read(fake)[0], read(voices)[1])
    )
    assert other["speaker_similarity"] == pytest.approx(float(torch.cosine_similarity(a, b)), 1e-5)
    assert other["speaker_similarity"] < 0.999
    assert warned(against("gone.wav"), "voices cannot be read", "gone.wav")
    for flag in ("--speaker-model", "--asr-model"):
        with pytest.raises(UserError, match=f"{flag}: "):
            against("0.wav", flag, whisper if "speaker" in flag else folder)


@pytest.mark.hub
@pytest.mark.skipif(not DEBIAN_FOLDER.is_dir(), reason="needs asterisk-core-sounds-en-wav")
def test_word_errors_are_counted_against_the_prompts(whisper, real, tmp_path):
    heard = {"auth-thankyou.wav": "thank you", "vm-goodbye.wav": "goodbye"}
    asked = ["Thank you very much!", "Goodbye."]
    (fake := tmp_path / "fake").mkdir()
    for name in heard:
        shutil.copy(DEBIAN_FOLDER / name, fake)
    write_listing(fake, [{"file": k, "prompt": v} for k, v in zip(heard, asked, strict=True)])
    report = score(fake, real, "--asr-model", "openai/whisper-tiny")
    expected = word_error_rate(list(heard.values()), ["thank you very much", "goodbye"])
    assert report["wer"] == pytest.approx(float(expected)) and report["counts"] == {"wer": 2}
