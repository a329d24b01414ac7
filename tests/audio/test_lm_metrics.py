"""The measures of generated audio, each against a known answer."""

from itertools import pairwise

import numpy as np
import pytest
import scipy
import torch
import transformers
from musicgens import write_ast, write_clap
from sounds import sine
from support import card, folder_of, history, solver_arguments, train

from stillhouse import builders
from stillhouse.base.errors import UserError
from stillhouse.base.layout import saved_steps
from stillhouse.data.audio.asterisk import DEBIAN_FOLDER
from stillhouse.data.audio.files import converted, read_audio
from stillhouse.data.audio.tones import tones
from stillhouse.metrics.distances import frechet_distance
from stillhouse.metrics.generated import FAD, KLDivergence
from stillhouse.metrics.tones import caption_of
from stillhouse.models.audio.chroma import pitch_classes


@pytest.fixture(scope="module")
def clap(tmp_path_factory, text_encoder):
    return str(write_clap(tmp_path_factory.mktemp("clap"), text_encoder))


@pytest.fixture(scope="module")
def ast(tmp_path_factory):
    return str(write_ast(tmp_path_factory.mktemp("ast")))


def score(measure, estimates, references, rate=8000):
    for start in range(0, len(estimates), 2):
        measure.update(estimates[start : start + 2], references[start : start + 2], rate)
    return measure.compute()


def as_it_is(wav, rate):
    """An embedder for which channels are features."""
    return wav.T.double()


as_it_is.name = "nothing"


def tune(*semitones):
    notes = [sine(440 * 2 ** (n / 12), 1, 8000) for n in semitones]
    return torch.tensor(np.concatenate(notes)).float()[None, None]


def test_fad_of_gaussians_has_its_closed_form():
    p, q, shift = torch.randn(3, 3), torch.randn(3, 3), torch.tensor([[1.0], [0], [-2]])
    a, b = p @ torch.randn(6, 3, 40_000), q @ torch.randn(6, 3, 30_000) + shift
    first, second = (p @ p.T).numpy(), (q @ q.T).numpy()
    exact = 5 + np.trace(first + second - 2 * scipy.linalg.sqrtm(first @ second).real)
    assert (found := score(FAD(as_it_is), a, b)) == pytest.approx(exact, rel=0.01)
    assert found == pytest.approx(frechet_distance(a.mT.flatten(0, 1), b.mT.flatten(0, 1)))
    with pytest.raises(UserError, match="too few"):
        score(FAD(as_it_is), a[:1, :, :1], b[:1, :, :1])


def test_kld_has_its_closed_form_and_its_direction():
    made, real = torch.tensor([0.5, 0.5]), torch.tensor([0.9, 0.1])
    scores = score(KLDivergence(as_it_is), made.log().view(1, 2, 1), real.log().view(1, 2, 1) + 3)
    forward, reverse = scipy.stats.entropy(real, made), scipy.stats.entropy(made, real)
    expected = {"kld": forward, "kld_qp": reverse, "kld_both": forward + reverse}
    assert scores == pytest.approx(expected, rel=1e-5)


def test_identical_sets_score_zero_through_clap_and_ast(clap, ast):
    real, noise = tune(0, 3, 7, 12).view(4, 1, -1), 0.1 * torch.randn(4, 1, 8000)
    assert (fad := builders.get_fad({"model": clap})).embedder == clap
    assert (
        score(fad, real.flip(0), real)
        < 1e-9
        < score(builders.get_fad({"model": clap}), noise, real)
    )
    assert score(builders.get_kldiv({"model": ast}), real, real)["kld"] == 0
    assert score(builders.get_kldiv({"model": ast}), noise, real)["kld"] > 1e-3
    lengths = (8, 8000, 17_000, 17_600)  # its window is 1 s here
    classify = builders.get_kldiv({"model": ast}).classify
    assert [len(classify(torch.randn(1, n), 8000)) for n in lengths] == [1, 1, 2, 3]


def test_text_consistency_is_claps_own_cosine_at_its_own_rate(clap):
    wav, model = tune(0), transformers.ClapModel.from_pretrained(clap)
    extractor = transformers.ClapFeatureExtractor.from_pretrained(clap)
    heard = extractor(
        converted(wav[0], 8000, 48_000, 1)[0].numpy(), sampling_rate=48_000, return_tensors="pt"
    )
    words = transformers.AutoTokenizer.from_pretrained(clap)("a red tone", return_tensors="pt")
    with torch.no_grad():
        out = model(**words, **heard)
    found = score(
        builders.get_text_consistency({"model": clap}), wav.repeat(2, 1, 1), ["a red tone", ""]
    )
    assert found == pytest.approx(float(out.text_embeds[0] @ out.audio_embeds[0]), abs=1e-5)


@pytest.mark.parametrize("rate", [8000, 32_000])
def test_each_semitone_has_its_class(rate):
    for n in range(-12, 13):
        wav = torch.tensor(sine(523.25 * 2 ** (n / 12), 1, rate))[None]
        assert pitch_classes(wav, rate).tolist() == [n % 12] * 8


@pytest.mark.parametrize(("shift", "expected"), [(0, 1), (12, 1), (1, 0), (-6, 0)])
def test_chroma_of_a_transposed_melody(shift, expected):
    notes = np.array([0, 4, 2, 9])
    found = score(builders.get_chroma_cosine_similarity({}), tune(*notes + shift), tune(*notes))
    assert found == pytest.approx(expected, abs=0.07)


def test_the_judge_of_tones_is_right_on_real_ones_and_refuses_the_rest():
    for tone in tones("evaluate")[:90]:
        assert caption_of(*tone.read(0, None)) == tone.notes()["description"]
    jumping = torch.cat([tune(0)[0, :, :4000], tune(12)[0, :, :4000]], dim=1)
    for wav in (torch.randn(1, 8000), torch.zeros(1, 8000), tune(7)[0], jumping, tune(0)[0] / 99):
        assert caption_of(wav, 8000) is None


@pytest.mark.hub
@pytest.mark.skipif(not DEBIAN_FOLDER.is_dir(), reason="needs asterisk-core-sounds-en-wav")
@pytest.mark.slow
def test_fad_on_whisper_rises_with_noise():
    names = ("auth-incorrect", "vm-intro", "conf-invalid")
    speech = torch.stack([read_audio(DEBIAN_FOLDER / f"{name}.wav", 0, 3)[0] for name in names])
    embed, noise = (
        builders.get_fad({"model": "openai/whisper-tiny"}).embed,
        torch.randn_like(speech),
    )
    found = [score(FAD(embed), speech + level * noise, speech) for level in (0, 0.003, 0.03, 0.3)]
    print(found)
    assert found[0] < 1e-3 and all(1.3 * a < b for a, b in pairwise(found))


def test_a_run_scores_alike_on_two_ranks_and_records_its_embedders(
    lm_parts, clap, ast, train_on, tmp_path
):
    models = {"fad": clap, "kld": ast, "text_consistency": clap}
    argv = [*solver_arguments("audiogen", lm_parts), "optim.max_updates=2"]
    argv += [f"evaluate.metrics.{name}=true" for name in (*models, "chroma_cosine")]
    argv += [f"metrics.{name}.model={model}" for name, model in models.items()]
    argv += ["dataset.evaluate.batch_size=2"]  # of 3, so that a rank is left with none
    alone = train(*argv).rename(tmp_path / "alone")
    scores = history(alone)[-1]["evaluate"]
    assert history(train_on(2, *argv))[-1]["evaluate"] == pytest.approx(scores, rel=1e-3, abs=1e-6)
    assert {"fad", "unigram/fad", "codec/kld", "shuffled/text_consistency"} < scores.keys()
    assert card(alone)["embedders"] == models | {"chroma_cosine": "chroma"}


def test_a_metric_that_cannot_load_fails_before_any_training(text_encoder, ast, tmp_path):
    damaged = write_ast(tmp_path / "damaged")
    (damaged / "model.safetensors").write_bytes(b"cut")
    for name, model, named in [
        ("fad", "/no/where", "Found no pretrained"),
        ("fad", ast, "not clap or whisper"),
        ("kld", damaged, "Cannot load"),
    ]:
        argv = ["solver=musicgen", f"model.text_encoder={text_encoder}"]
        with pytest.raises(UserError, match=f"metrics.{name}.model: .*{named}"):
            train(*argv, f"evaluate.metrics.{name}=true", f"metrics.{name}.model={model}")
        assert not saved_steps(folder_of("solver=compression"))
