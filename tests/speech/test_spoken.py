"""`dset=spoken`: its sentences, flite's voices, and a run on them."""

import shutil

import pytest
import torch
from support import SHORT_AUDIO, card, history, train

from stillhouse.base.errors import UserError
from stillhouse.config.compose import compose
from stillhouse.data.audio.spoken import GRAMMAR, SAMPLE_RATE, say, sentences, utterances
from stillhouse.metrics.audio import Clip
from stillhouse.metrics.flite_voices import SameFliteVoice

VOICES = ("rms", "slt", "awb", "kal16")
needs_flite = pytest.mark.skipif(not shutil.which("flite"), reason="needs flite")


def test_held_out_sentences_are_new_and_their_words_are_not():
    known, unseen = sentences("train"), sentences("valid")
    assert len(known) + len(unseen) == 5 * 12 * 10 * 5 * 13 and not {*known} & {*unseen}
    words = {word for choices in GRAMMAR for word in choices}
    assert len(words) == 40
    for texts in (known[:3000], unseen[:100]):
        assert {word for text in texts for word in text.rstrip(".").split()} == words


def test_several_voices_take_turns_and_train_on_pairs_of_sentences():
    found = utterances("train", 6, ["rms", "slt"])
    assert [each.voice for each in found] == ["rms", "slt"] * 3
    assert [len(each.sentences) for each in found] == [1, 1, 2, 2, 1, 1]
    for split, voices in [("valid", ["rms", "slt"]), ("train", ["rms"])]:
        assert {len(each.sentences) for each in utterances(split, 6, voices)} == {1}
    with pytest.raises(UserError, match="at most"):
        utterances("valid", 5000, ["rms"])


@needs_flite
def test_a_sentence_is_always_the_same():
    wav = say("my doctor found the window.", "rms")
    assert 1 < wav.shape[1] / SAMPLE_RATE < 3 and wav.equal(
        say("my doctor found the window.", "rms")
    )


@needs_flite
def test_each_voice_is_told_from_the_others():
    measure, (first, second) = SameFliteVoice(VOICES), sentences("valid")[:2]
    said = [[say(text, voice) for voice in VOICES] for text in (first, second)]
    same = [[measure.tally(Clip(0.3 * a, b, SAMPLE_RATE))[0] for b in said[1]] for a in said[0]]
    assert torch.tensor(same).equal(torch.eye(4, dtype=torch.bool))


@needs_flite
def test_a_run_of_two_voices_scores_the_voice_prompt(codec):
    run = train(
        *("solver=tts", "dset=spoken", *(each for each in SHORT_AUDIO if "segment" not in each)),
        *(f"compression_model_checkpoint={codec}", "n_q=2", "datasource.voices=[rms,slt]"),
        *("dataset.train.num_samples=6", "model.width=16", "model.depth=1", "sampler.steps=2"),
        *("evaluate.metrics.wer=false", "optim.max_updates=2"),
    )
    assert card(run)["languages"] == ["en"]
    assert {"voice", "prompted/voice", "codec/voice"} <= history(run)[-1]["evaluate"].keys()


def test_mistakes_are_named(monkeypatch):
    for voices in ("[]", "[rms,rms]", "[bob]"):
        with pytest.raises(UserError, match=r"datasource\.voices"):
            compose(["solver=tts", "dset=spoken", f"datasource.voices={voices}"])
    with pytest.raises(UserError, match="is for solver=tts"):
        train("solver=compression", "dset=spoken")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="needs the program flite"):
        say("hello", "rms")
