import numpy as np
import pystoi
import pytest
import torch
from sounds import sine

from stillhouse.base.errors import UserError
from stillhouse.builders import get_visqol
from stillhouse.builders.audio.metrics import get_whisper
from stillhouse.data.audio.asterisk import DEBIAN_FOLDER
from stillhouse.data.audio.files import read_audio
from stillhouse.metrics.audio import SISNR, STOI, Clip
from stillhouse.metrics.words import WordErrors


def score(measure, estimate, reference, rate=8000):
    measure.update(estimate[None], reference[None], rate)
    return measure.compute()


@pytest.fixture
def speech():
    if not DEBIAN_FOLDER.is_dir():
        pytest.skip("needs asterisk-core-sounds-en-wav")
    return read_audio(DEBIAN_FOLDER / "auth-incorrect.wav")[0]


@pytest.mark.parametrize("level", [1, 0.01, 1e-4])
def test_sisnr_is_higher_for_better_at_any_loudness(level):
    signal, noise = (torch.tensor(sine(hertz, 1, 8000, level))[None] for hertz in (100, 300))
    assert score(SISNR(), 5 * (signal + noise / 10), signal) == pytest.approx(20, abs=1e-3)
    assert score(SISNR(), signal, signal) > 90


def test_silence_is_left_out_and_never_scores_well():
    measure, sound, silence = SISNR(), torch.randn(1, 800), torch.zeros(1, 800)
    with pytest.raises(UserError, match="no clip"):
        score(measure, sound, silence)
    assert score(measure, silence, sound) == -100
    assert STOI().tally(Clip(sound, sound, 8000)) == (0, 0)


def test_stoi_takes_the_original_as_the_clean_one(speech):
    noisy = speech + 0.1 * torch.randn_like(speech)
    expected = pystoi.stoi(speech[0].numpy(), noisy[0].numpy(), 8000)
    assert score(STOI(), noisy, speech) == pytest.approx(expected) and 0.3 < expected < 0.9


def test_visqol_takes_the_original_as_the_reference(speech):
    api = pytest.importorskip("visqol").VisqolApi()
    api.create("speech", use_lattice_model=False)
    clean = speech[:, :24_000]
    noisy = clean + 0.02 * torch.randn_like(clean)
    found = score(get_visqol({"mode": "speech"}), noisy, clean, 16_000)
    pair = [x[0].numpy().astype(np.float64) for x in (clean, noisy)]
    assert found == pytest.approx(api.measure_from_arrays(*pair, 16_000).moslqo)
    assert found != pytest.approx(api.measure_from_arrays(*pair[::-1], 16_000).moslqo)
    assert score(get_visqol(), clean, clean, 16_000) > 4.5 > found
    with pytest.raises(UserError, match="Cannot start ViSQOL"):
        get_visqol({"model": "no such file"})


@pytest.mark.hub
def test_whisper_counts_word_errors(speech):
    measure = WordErrors(get_whisper("openai/whisper-tiny", torch.device("cpu")))
    said = "Password incorrect. Please enter your password followed by the pound key."
    errors, words = measure.tally(Clip(speech, speech, 8000, said))
    assert errors <= 1 and words == 11 and measure.tally(Clip(speech, speech, 8000)) == (0, 11)
    assert measure.tally(Clip(speech, speech, 8000, f"Oh dear! {said.upper()}")) == (errors + 2, 13)
    assert measure.tally(Clip(speech, speech, 8000, "goodbye")) == (1, 1)
    assert measure.tally(Clip(torch.randn_like(speech), speech, 8000)) == (11, 11)
