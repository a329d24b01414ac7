"""Small models really learn, each against a control. `make reproduce` has the full figures."""

import pytest
from support import SHORT_AUDIO, SMALL_CODEC, card, logged, train

pytestmark = pytest.mark.slow

DATA = [
    *("optim.epochs=1", "device=cpu", "dataset.evaluate.num_samples=11", "dataset.batch_size=8"),
    *("dataset.valid.num_samples=2", "dataset.segment_duration=0.25", "schedule.cosine.warmup=20"),
]
CODEC = ["solver=compression", *DATA, "model.width=64", "rvq.bins=64", "optim.lr=8e-3"]


@pytest.fixture
def learned(finished):
    return finished(*CODEC, "optim.updates_per_epoch=300")


def scores(run):
    return card(run)["scores"]["evaluate"]


def test_a_codec_beats_one_that_has_made_one_update(learned):
    before, after = scores(train(*CODEC, "optim.updates_per_epoch=1")), scores(learned)
    assert after["sisnr"] > max(before["sisnr"] + 15, 0) and after["mel"] < before["mel"], after


def small_decoder(recipe, codec):
    argv = [f"recipe={recipe}", *DATA, f"compression_model_checkpoint={codec}"]
    return scores(train(*argv, "optim.updates_per_epoch=300", "model.width=32", "model.depth=1"))


def test_a_decoder_follows_its_codes_and_not_another_clips(learned):
    found = small_decoder("diffusion_filter", learned)
    assert found["mel"] < 0.7 * found["other_codes/mel"], found
    assert found["unmatched/mel"] < 0.95 * found["unmatched_other_codes/mel"], found


def test_a_decoder_of_magnitudes_beats_its_codec(learned):
    found = small_decoder("diffusion_spectrogram", learned)
    assert found["mel"] < min(0.7 * found["other_codes/mel"], found["codec/mel"]), found


def test_a_u_net_follows_its_codes_in_phase(learned):
    argv = ["solver=diffusion", *DATA, f"compression_model_checkpoint={learned}", "optim.lr=8e-3"]
    found = scores(train(*argv, "optim.updates_per_epoch=300", "model.widths=[8,24,32]"))
    assert found["mel"] < 0.9 * found["other_codes/mel"], found
    assert found["unmatched/sisnr"] > found["unmatched_other_codes/sisnr"] + 20, found


@pytest.mark.hub
def test_a_language_model_beats_the_unigram_and_follows_captions(learned):
    argv = ["solver=musicgen", *DATA, f"compression_model_checkpoint={learned}", "optim.lr=1e-2"]
    argv += ["dataset.segment_duration=1", "dataset.evaluate.num_samples=45", "model.width=48"]
    found = scores(train(*argv, "optim.updates_per_epoch=400", "model.depth=2", "cache.use=false"))
    assert found["ce"] < 0.85 * found["unigram/ce"], found
    assert found["follows"] > found["shuffled/follows"] + 0.2, found


@pytest.mark.hub
def test_a_flow_over_the_codecs_latents_follows_captions(learned):
    argv = ["dset=tones", "device=cpu", f"compression_model_checkpoint={learned}", "optim.epochs=1"]
    argv += ["dataset.train.num_samples=450", "dataset.evaluate.num_samples=90", "sampler.steps=8"]
    found = scores(train(*argv, "optim.updates_per_epoch=300", "dataset.batch_size=32"))
    assert found["follows"] > found["shuffled/follows"] + 0.3, found


def test_an_adversary_learns_to_tell_a_codec_that_does_not_answer_it():
    """Its hinge loss is 2 at chance. With the balancer's full share, a codec keeps it near that."""
    adversary = ["adversarial.adversaries=[msstftd]", "msstftd={filters:4,n_ffts:[128]}"]
    argv = [
        "solver=compression",
        *SHORT_AUDIO,
        *SMALL_CODEC,
        *adversary,
        "losses.adv=0",
        "losses.feat=0",
        "optim.lr=1e-2",
    ]
    run = train(*argv, "optim.epochs=1", "optim.updates_per_epoch=60", "dataset.batch_size=4")
    losses = [row["msstftd_loss"] for row in logged(run)]
    assert losses[0] == pytest.approx(2, abs=0.01) and sum(losses[-10:]) / 10 < 1.5, losses
