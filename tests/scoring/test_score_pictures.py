import json
import os
import shutil
import sys

import numpy as np
import prdc
import pytest
import torch
import transformers
from PIL import Image, ImageFilter
from scorers import score, warned, write_clip_model, write_dinov2, write_listing
from sklearn.datasets import load_sample_image
from sounds import sine, write_sound
from support import REPO
from torch.utils._python_dispatch import TorchDispatchMode
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.kid import KernelInceptionDistance
from toys import write_pipeline

from stillhouse.base.errors import UserError
from stillhouse.cli import app
from stillhouse.metrics.picture_embedders import Backbone
from stillhouse.scoring import extraction, networks
from stillhouse.scoring.pictures import compare
from stillhouse.scoring.result import Result

PHOTO = Image.fromarray(load_sample_image("china.jpg"))


def crops(count, seed, side=32):
    corners = np.random.default_rng(seed).integers(0, 300, (count, 2))
    return [
        PHOTO.crop((2 * x - x // 2, y, 2 * x - x // 2 + 96, y + 96)).resize((side, side))
        for x, y in corners
    ]


def saved(folder, pictures):
    folder.mkdir(parents=True)
    for n, picture in enumerate(pictures):
        picture.save(folder / f"{n:03d}.png")
    return folder


@pytest.fixture(scope="module")
def dinov2(shared):
    return shared("tiny dinov2", write_dinov2)


@pytest.fixture
def tiny(dinov2, monkeypatch, tmp_path):
    """The defaults are a tiny DINOv2, and a CLIP that cannot be had."""
    monkeypatch.setitem(networks.DEFAULTS, "pictures", str(dinov2))
    monkeypatch.setitem(networks.DEFAULTS, "--clip-model", str(tmp_path / "no clip"))


@pytest.fixture
def fake(tmp_path):
    return saved(tmp_path / "my samples (Übung)", crops(24, 1))


@pytest.fixture
def real(tmp_path):
    return saved(tmp_path / "настоящие", crops(30, 2))


@pytest.fixture
def embedded(monkeypatch):
    """The size of each batch that a network has embedded."""
    sizes, embed = [], Backbone.__call__
    monkeypatch.setattr(Backbone, "__call__", lambda s, x: (sizes.append(len(x)), embed(s, x))[1])
    return sizes


class Given(torch.nn.Identity):
    num_features = 16


def test_scores_are_those_of_other_libraries_on_the_models_own_features(tiny, dinov2, tmp_path):
    sets = [[p.filter(ImageFilter.GaussianBlur(1.5)) for p in crops(40, 1)], crops(40, 2)]
    report = score(saved(tmp_path / "a", sets[0]), saved(tmp_path / "b", sets[1]))
    model = transformers.AutoModel.from_pretrained(dinov2).requires_grad_(False)
    processor = transformers.BitImageProcessorPil.from_pretrained(dinov2)
    a, b = (model(**processor(x, return_tensors="pt")).pooler_output.double() for x in sets)
    fid = FrechetInceptionDistance(Given())
    kid = KernelInceptionDistance(Given(), subsets=1, subset_size=40)
    for metric in (fid, kid):
        metric.update(a, real=False)
        metric.update(b, real=True)
    assert report["fd"] == pytest.approx(float(fid.compute()), rel=1e-3)
    assert report["kid"] == pytest.approx(float(kid.compute()[0]), rel=1e-3)
    expected = prdc.compute_prdc(b.numpy(), a.numpy(), nearest_k=3)
    assert expected["precision"] != expected["recall"]
    for name in ("precision", "recall"):
        assert report[name] == pytest.approx(expected[name])
    assert (report["features"], report["samples"], report["real_samples"]) == (str(dinov2), 40, 40)


def test_collapse_loses_recall_and_keeps_precision(tiny, fake, real, tmp_path):
    honest = score(fake, real)
    collapsed = score(saved(tmp_path / "collapsed", crops(2, 2) * 12), real)
    assert collapsed["precision"] == 1 and collapsed["recall"] < 0.1 < 0.7 < honest["recall"]
    assert collapsed["fd"] > 2 * honest["fd"]
    itself = score(real, real)
    assert itself["fd"] < 1e-6 and warned(itself, "30 files are on both sides")


@pytest.mark.hub
@pytest.mark.slow
def test_the_default_model_ranks_blurred_pictures_below_other_real_pictures(fake, real, tmp_path):
    blurred = [picture.filter(ImageFilter.GaussianBlur(3)) for picture in crops(24, 1)]
    honest, worse = score(fake, real), score(saved(tmp_path / "blurred", blurred), real)
    assert honest["features"] == "facebook/dinov2-small"
    assert worse["fd"] > 1.5 * honest["fd"] and worse["kid"] > honest["kid"] + 1


def test_untidy_folders_score_as_tidy_ones_and_bad_files_are_named(tiny, fake, real, capsys):
    tidy = score(fake, real)
    (inner := fake / "sub folder" / "深い").mkdir(parents=True)
    (fake / "000.png").rename(inner / "UPPER.PNG")
    wide = Image.new("RGBA", (64, 32), "red")
    wide.paste(Image.open(fake / "001.png"), (16, 0))
    wide.save(fake / "001.png")
    (fake / "notes.md").write_text("no sample")
    (fake / "._002.png").write_text("a Mac's")
    (inner / "broken.JPG").write_text("no picture")
    (real / "cut.png").write_bytes((real / "000.png").read_bytes()[:200])
    write_sound(fake / "stray.wav", sine(100, 0.1, 8000), 8000)
    for _ in range(2):  # the second time through the cache
        capsys.readouterr()
        report, said = score(fake, real), capsys.readouterr().err
        assert report["fd"] == pytest.approx(tidy["fd"], rel=1e-4)
        assert (report["samples"], report["real_samples"]) == (24, 30)
        assert list(report["unreadable"]) == ["sub folder/深い/broken.JPG"]
        assert list(report["real_unreadable"]) == ["cut.png"]
        assert warned(report, "1 of 31", "cut.png") and warned(report, "stray.wav")
        assert all(warning in said for warning in report["warnings"])


def test_pictures_of_another_size_get_a_warning(tiny, fake, real, tmp_path):
    assert not warned(score(fake, real), "pixels wide")
    mixed = saved(tmp_path / "large", [*crops(4, 2, 80), *crops(1, 3, 20), PHOTO])
    assert warned(score(fake, mixed), "32 pixels wide", "--size 32")


@pytest.mark.parametrize(("count", "names"), [(79, ["fd", "kid"]), (80, ["kid"]), (100, [])])
def test_too_few_samples_get_a_warning_for_each_score(count, names):
    compare(torch.randn(count, 16), torch.randn(500, 16), "cpu", result := Result(), with_kid=True)
    assert [text.split()[4].rstrip(":,") for text in result.warnings] == names


def test_no_tensor_grows_with_the_square_of_the_samples():
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            found = function(*args, **kwargs or {})
            self.size = max(self.size, found.numel() if torch.is_tensor(found) else 0)
            return found

    def largest(count):
        with Largest() as mode:
            compare(*torch.randn(2, count, 4), "cpu", Result(), with_kid=True)
        return mode.size

    assert largest(2000) == 2 * largest(1000)


def test_real_features_are_cached_until_a_file_or_the_model_changes(
    dinov2, fake, real, embedded, outputs, tmp_path, monkeypatch
):
    def again():
        embedded.clear()
        return score(fake, real, "--features", model)["fd"], sum(embedded) - 24

    monkeypatch.setattr(extraction, "_BLOCK_FILES", 4)
    model = shutil.copytree(dinov2, tmp_path / "model")
    first, count = again()
    assert count == 30 and again() == (first, 0)
    crops(1, 8)[0].save(real / "0.bmp")
    added, count = again()
    assert added != first and 0 < count < 15
    before = (real / "0.bmp").stat()
    crops(1, 9)[0].save(real / "0.bmp")  # of the same size
    os.utime(real / "0.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert again()[0] != added
    (real / "0.bmp").unlink()
    assert again() == (first, 0)
    for entry in (outputs / "cache").glob("features_v1_*/*"):
        entry.write_text("damaged")
    assert again() == (first, 30)
    write_dinov2(model, seed=1)
    other, count = again()
    assert other != first and count == 30


def test_a_cache_that_cannot_be_written_stops_nothing(tiny, fake, real, outputs, capsys):
    outputs.write_text("a file")
    assert score(fake, real)["fd"] > 0 and "not cached" in capsys.readouterr().err


def test_a_stored_entry_of_the_cache_opens():
    features, unreadable = extraction.read_entry(REPO / "tests/stored/v1/features.safetensors")
    assert features.tolist() == [[0, 1, 2], [3, 4, 5]] and unreadable == {"a.png": "it is empty"}


def test_prepared_pictures_score_as_their_files_do(tiny, fake, real, tmp_path):
    app(["prepare", "images", str(real), str(tmp_path / "prepared")], standalone_mode=False)
    report = score(fake, tmp_path / "prepared")
    assert report["fd"] == pytest.approx(score(fake, real)["fd"]) and report["real_samples"] == 30


@pytest.mark.slow
def test_prepared_latents_are_decoded(tiny, fake, real, tmp_path):
    write_pipeline("sd", tmp_path / "sd")
    words = ["prepare", "images", real, tmp_path / "latents", "--encode", tmp_path / "sd"]
    app(list(map(str, words)), standalone_mode=False)
    report = score(fake, tmp_path / "latents")
    assert report["real_samples"] == 30 and warned(report, "reconstructions")


@pytest.mark.parametrize("source", ["listing", "sidecars", "flag"])
def test_clip_score_is_the_cosine_of_clips_own_forward_pass(source, tiny, fake, real, shared):
    texts = {f"{n:03d}.png": f"{'ab ü'[n % 4] * n}x" for n in range(20)} | {"020.png": "long " * 99}
    flags = ["--clip-model", folder := shared("tiny clip", write_clip_model)]
    if source == "listing":
        write_listing(fake, [{"file": k, "prompt": v, "seed": 0} for k, v in texts.items()])
    else:
        texts = {name: " ".join(text.split()) for name, text in texts.items()}
        suffix = ".txt" if source == "sidecars" else ".mine"
        flags += ["--captions", suffix] if source == "flag" else []
        for name, text in texts.items():
            (fake / name).with_suffix(suffix).write_text(text)
    report = score(fake, real, *flags)
    model = transformers.CLIPModel.from_pretrained(folder).requires_grad_(False)
    inputs = transformers.CLIPProcessor.from_pretrained(folder)(
        text=list(texts.values()),
        images=[Image.open(fake / name) for name in texts],
        **{"padding": True, "truncation": True, "return_tensors": "pt"},
    )
    cosines = model(**inputs).logits_per_image.diagonal() / model.logit_scale.exp()
    assert cosines.min() < 0 < cosines.max()
    assert report["clip_score"] == pytest.approx(100 * float(cosines.clamp_min(0).mean()), rel=1e-3)
    assert report["counts"] == {"clip_score": 21} and report["samples"] == 24


def test_only_the_default_clip_may_be_missing(tiny, fake, real, tmp_path, capsys):
    write_listing(fake, [{"file": name, "prompt": "a", "seed": 0} for name in ("000.png", "x.png")])
    report = score(fake, real)
    assert "clip_score" not in report and "--clip-model" in report["left_out"]["clip_score"]
    assert report["fd"] > 0 and "Left out clip_score" in capsys.readouterr().err
    assert warned(report, "not there: x.png")
    with pytest.raises(UserError, match="--clip-model: Found no pretrained model"):
        score(fake, real, "--clip-model", tmp_path / "no clip")


def test_the_table_has_what_the_json_has(tiny, fake, real, capsys):
    app(["score", str(fake), "--against", str(real)], standalone_mode=False)
    title, *rows = capsys.readouterr().out.splitlines()
    report, table = score(fake, real), dict(map(str.split, rows))
    assert title.startswith("24 pictures against 30 real ones") and len(table) == 4
    assert {k: float(v) for k, v in table.items()} == pytest.approx(
        {name: report[name] for name in table}, rel=1e-4
    )


def test_mistakes_are_named(tiny, fake, real, text_encoder, tmp_path, monkeypatch):
    def refused(message, *arguments):
        with pytest.raises(UserError, match=message):
            score(*arguments)

    (empty := tmp_path / "empty").mkdir()
    refused("does not exist", fake, tmp_path / "nowhere")
    refused("is not a folder", fake / "000.png", real)
    refused("Found no picture, clip or sound", empty, real)
    (empty / "a.png").write_text("no picture")
    refused("No sample in .* can be read.*a.png", empty, real)
    refused("at least 2", saved(tmp_path / "one", crops(1, 0)), real)
    write_sound(tmp_path / "sounds" / "a.wav", sine(100, 0.1, 8000), 8000)
    refused("holds pictures, but .* holds sounds", fake, tmp_path / "sounds")
    refused("--fps does not apply to pictures", fake, real, "--fps", 8)
    refused("leaves nothing to score pictures", fake, real, "--features", "none")
    refused("facebook/dinov2-small", fake, real, "--features", "dinov2")
    refused(r"For FID, name weights-inception", fake, real, "--features", "inception")
    refused("Cannot load|not of images", fake, real, "--features", text_encoder)
    refused("No such file", fake, real, "--features", tmp_path / "inception.pth")
    torch.save({"code": json.loads}, weights := tmp_path / "inception.pth")
    refused("holds more than tensors", fake, real, "--features", weights)
    torch.save({}, weights)
    monkeypatch.setitem(sys.modules, "torch_fidelity", None)
    refused(r"pip install .*\[fid\]", fake, real, "--features", weights)
    write_listing(fake, [{"prompt": "a"}])
    refused("line 1 needs a `file`", fake, real)


@pytest.mark.slow
def test_fid_is_torch_fidelitys_on_the_same_weights(fake, real, tmp_path, monkeypatch):
    library = pytest.importorskip("torch_fidelity")
    with monkeypatch.context() as patch:  # a network of random weights
        patch.setattr(torch, "load", lambda *_, **__: None)
        patch.setattr(torch.nn.Module, "load_state_dict", lambda *_: None)
        state = library.FeatureExtractorInceptionV3("random", ["2048"], "none").state_dict()
    for weight in (x for x in state.values() if x.ndim == 4):
        torch.nn.init.kaiming_normal_(weight)
    torch.save(state, weights := tmp_path / "inception.pth")
    report = score(fake, real, "--features", weights)
    expected = library.calculate_metrics(
        **{"input1": str(fake), "input2": str(real), "fid": True, "cuda": False, "cache": False},
        **{"feature_extractor_weights_path": str(weights), "save_cpu_ram": True},
    )
    assert report["fd"] == pytest.approx(expected["frechet_inception_distance"], rel=1e-3)
    assert report["fd"] > 0.01 and report["features"].startswith("inception-v3")
    torch.save({"other": torch.ones(1)}, weights)
    with pytest.raises(UserError, match="does not hold FID's Inception"):
        score(fake, real, "--features", weights)
