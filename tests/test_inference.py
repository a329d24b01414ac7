"""`stillhouse.load`, `generate` and `stillhouse sample`."""

import shutil
import sys

import numpy as np
import pytest
import torch
import yaml
from commands import STILLHOUSE
from PIL import Image
from support import assert_identical, card, last_checkpoint, state, weights

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.base.layout import step_folder
from stillhouse.pipelines.pictures import tile

PROMPTS = ["7", "0", "7"]


def test_generate_is_seeded_bounded_and_free_of_its_companions(image_args, finished):
    pipe = stillhouse.load(finished(*image_args))
    images = pipe.generate(PROMPTS)
    assert (images.shape, images.dtype, images.requires_grad) == (
        (3, 1, 8, 8),
        torch.float32,
        False,
    )
    assert images.abs().max() <= 1 and not torch.equal(images[0], images[2])
    assert_identical(pipe.generate(PROMPTS), images)
    assert not torch.equal(pipe.generate(PROMPTS, seed=1), images)
    assert not torch.equal(pipe.generate(PROMPTS, steps=1), images)
    torch.testing.assert_close(pipe.generate("7"), images[:1])
    torch.testing.assert_close(pipe.generate(PROMPTS * 100)[:3], images)
    half = stillhouse.load(finished(*image_args), dtype=torch.bfloat16).generate(PROMPTS)
    torch.testing.assert_close(half, images, atol=0.1, rtol=0)


def test_the_weights_for_inference_are_the_ema(args, finished):
    checkpoint = last_checkpoint(finished(*args))
    averages = {k.rpartition("/")[2]: v for k, v in state(checkpoint).items() if "/ema/" in k}
    assert card(checkpoint)["ema"]
    assert_identical(weights(checkpoint), averages)


def test_every_reference_names_the_same_model(student, outputs, monkeypatch):
    run = shutil.copytree(student, outputs / "xps" / "abcd1234")
    best, expected = step_folder(run, card(run)["step"]), stillhouse.load(student).generate(PROMPTS)
    monkeypatch.chdir(run)
    references = [".", "//sig/abcd1234", "model_card.yaml", best, best / "model.safetensors"]
    for reference in references:
        assert_identical(stillhouse.load(reference).generate(PROMPTS), expected)
    assert [stillhouse.load(run, step=step).card.step for step in (10, 20)] == [10, 20]
    with pytest.raises(UserError, match=r"steps \[10, 20\]"):
        stillhouse.load(run, step=15)
    with pytest.raises(UserError, match="Did you mean '//sig/abcd1234'"):
        stillhouse.load("//sig/abcd1235")


@pytest.mark.parametrize(
    ("call", "says"),
    [
        ({"prompts": ["seven"]}, "Unknown class 'seven'"),
        ({"prompts": []}, "at least one"),
        ({"prompts": 3}, "class names"),
        ({"steps": 0}, "at least 1"),
        ({"steps": 4}, "more than the 3"),
        ({"guidance": 2.0}, "distilled"),
    ],
)
def test_generate_refuses_what_it_cannot_do(student, call, says):
    with pytest.raises(UserError, match=says):
        stillhouse.load(student).generate(**{"prompts": PROMPTS} | call)


def test_guidance_changes_a_teachers_samples(teacher):
    pipe = stillhouse.load(teacher)
    assert not torch.equal(pipe.generate(PROMPTS, guidance=3), pipe.generate(PROMPTS))


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda c: c.update(format_version=99), "Upgrade Stillhouse"),
        (lambda c: c.update(smapler={}), "Unknown key 'smapler'"),
        (lambda c: c.update(checkpoint="gone.safetensors"), "do not exist"),
        (lambda c: c.update(checkpoint="history.json"), "Cannot read the weights"),
        (lambda c: c.update(model_family="gan"), "Unknown model family"),
        (lambda c: c["model_config"].update(depth=3), "Missing from"),
        (lambda c: c["model_config"].update(width=16), "but the model has"),
        (lambda c: c["sampler"].update(sigmas=[0.5, 1]), "descend"),
        (lambda c: c["classes"].pop(), "num_classes"),
    ],
)
def test_a_broken_card_is_an_error(student, tmp_path, change, says):
    run, data = shutil.copytree(student, tmp_path / "run"), card(student)
    change(data)
    (run / "model_card.yaml").write_text(yaml.safe_dump(data))
    with pytest.raises(UserError, match=says):
        stillhouse.load(run)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_card_saved_on_windows_reads_the_same(student, tmp_path, encoding):
    run = shutil.copytree(student, tmp_path / "Мой прогон (2)")
    text = (run / "model_card.yaml").read_text().replace("\n", "\r\n\r\n")
    (run / "COPY.YAML").write_bytes(text.encode(encoding))
    assert stillhouse.load(run / "COPY.YAML").card == stillhouse.load(run).card


def test_loading_imports_no_solver_and_no_launcher(student, start):
    code = "import sys, stillhouse; stillhouse.load(sys.argv[1]).generate('1'); print(*sys.modules)"
    modules = set(start(sys.executable, "-c", code, student).succeed().split())
    assert "stillhouse.pipelines" in modules
    assert not modules & {"stillhouse.solvers", "hydra", "dora", "flashy", "sklearn"}


def test_the_sample_command(student, start, tmp_path):
    output = tmp_path / "new folder" / "七.PNG"
    start(
        *STILLHOUSE, "sample", student, "--prompt", "7", "--seed", 3, "-o", output, fresh=True
    ).succeed()
    expected = (stillhouse.load(student).generate(["7"], seed=3)[0, 0] + 1) * 127.5
    np.testing.assert_array_equal(Image.open(output), expected.round())
    wrong = start(*STILLHOUSE, "sample", student, "--prompt", "seven", "-o", output)
    assert wrong.wait() == 1 and wrong.output.startswith("Error: Unknown class 'seven'")


def test_tiles_fill_rows_first():
    images = torch.tensor([-1.0, 0, -0.5]).view(3, 1, 1, 1).expand(3, 3, 1, 2)
    assert np.array(tile(images, 2))[..., 0].tolist() == [[0, 0, 128, 128], [64, 64, 255, 255]]
