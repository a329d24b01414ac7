"""An export gives our samples, in the stock pipeline, by the code in its own README."""

import json
import re
import shutil

import diffusers
import numpy as np
import pytest
import torch
from commands import STILLHOUSE
from support import assert_identical, card, history

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.cards.references import resolve
from stillhouse.exporting.folder import export

LORA = ["lora.rank=2", "lora.alpha=12", "optim.lr=3e-2"]


def run_snippets(folder, monkeypatch):
    monkeypatch.chdir(folder)
    results = []
    for code in re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL):
        exec(code, names := {})
        results.append(names["images"])
    return results


@pytest.mark.parametrize(
    ("solver", "kind", "extra", "merge"),
    [
        ("dmd", "qwen", [], False),
        ("dmd", "qwen", [*LORA, "dmd.sampler=ode"], False),
        ("flow", "qwen", [*LORA, "sampler.guidance=3"], True),
        ("dmd", "sd", LORA, False),
        ("consistency", "sd_v", [], False),
        ("ladd", "ddpm", [], False),
        ("dmd", "sd", ["dmd.divergence=forward_kl", "dmd.decoupled=true", "dmd.guidance=2"], False),
        ("flow", "sd", ["sampler.guidance=3"], False),
        ("dmd", "ddpm", LORA, False),
        ("dmd", "ddpm_v", ["dmd.sampler=ode"], False),
        ("flow", "ddpm", [], False),
        ("flow", "qwen", ["sampler.shift=3"], False),
        ("flow", "sd_v", ["sampler.shift=3", "sampler.steps=8"], False),
        ("flow", "ddpm", ["sampler.shift=0.5"], False),
    ],
)
@pytest.mark.slow_except(solver=["dmd"], kind=["qwen", "ddpm"])
@pytest.mark.slow_except(solver=["flow"], kind=["sd"])
def test_the_stock_pipeline_gives_our_samples(
    brief, finished, tmp_path, monkeypatch, solver, kind, extra, merge
):
    run, out = finished(*brief(solver, kind), *extra), tmp_path / "my export [1]"
    export(resolve(run), tmp_path / "first", merge)
    (tmp_path / "first").rename(out)
    prompts = 1 if kind.startswith("ddpm") else ["a red apple"]
    expected = stillhouse.load(run).generate(prompts)
    (stock,), ours = run_snippets(out, monkeypatch)
    assert_identical(ours, expected)
    levels = (expected[0].permute(1, 2, 0).numpy() + 1) * 127.5
    assert np.abs(np.array(stock) - levels).max() < 0.6 and levels.std() > 2

    apart = "lora.rank=2" in extra and not merge and kind != "ddpm"
    assert (out / "pytorch_lora_weights.safetensors").exists() == apart
    if apart:  # the control: without its adapters, the pipeline gives something else
        text = (out / "README.md").read_text()
        (out / "README.md").write_text(re.sub(r"pipe.load_lora.*", "", text))
        assert np.abs(np.array(run_snippets(out, monkeypatch)[0][0]) - levels).max() > 2
    assert_identical(stillhouse.load(f"//pretrained/{out}").generate(prompts), expected)


def test_a_half_precision_pipeline_without_its_checker_exports(pipeline, tmp_path, monkeypatch):
    stock = diffusers.DiffusionPipeline.from_pretrained(pipeline("sd"), dtype=torch.float16)
    stock.save_pretrained(folder := tmp_path / "half", variant="fp16")
    (folder / "vae/diffusion_pytorch_model.msgpack").touch()
    index = json.loads((folder / "model_index.json").read_text())
    index["safety_checker"] = ["stable_diffusion", "StableDiffusionSafetyChecker"]
    (folder / "model_index.json").write_text(json.dumps(index))
    export(resolve(stillhouse.create_model_card(folder, sampler={"steps": 2})), tmp_path / "out")
    (image,), ours = run_snippets(tmp_path / "out", monkeypatch)
    assert np.abs(np.array(image) - (ours[0].permute(1, 2, 0).numpy() + 1) * 127.5).max() < 0.6
    assert not list((tmp_path / "out").rglob("*.msgpack"))


@pytest.mark.slow
def test_the_readme_says_where_a_model_comes_from(brief, finished, tmp_path):
    parent = finished(*brief("flow", "sd"))
    run = finished(*brief("dmd", "sd"), f"teacher={parent}", "score.features=pixels")
    export(resolve(run), tmp_path / "out")
    text = (tmp_path / "out/README.md").read_text()
    assert f"Step: {card(run)['step']}" in text and "Weights: the EMA" in text
    assert f"| evaluate | fd | {card(run)['scores']['evaluate']['fd']:.3f} |" in text
    assert re.search(r"\| teacher\.continue_from \| //pretrained/.* \| cc-by-4\.0 \|", text)


def test_the_command_exports_a_model_of_our_own(student, start, tmp_path, monkeypatch):
    run = shutil.copytree(student, tmp_path / "run")
    start(*STILLHOUSE, "export", run, "out", "--step", 10).succeed()
    shutil.rmtree(run)
    (images,) = run_snippets(tmp_path / "out", monkeypatch)
    assert_identical(images, stillhouse.load(student, step=10).generate("0"))
    assert card(tmp_path / "out")["scores"]["valid"] == history(student)[0]["valid"]
    with pytest.raises(UserError, match="not empty"):
        export(resolve(student), tmp_path / "out")


def test_users_names_stay_text(student, tmp_path):
    named = stillhouse.create_model_card(student, name="<b>a|b</b>\n# _x_")
    export(resolve(named), tmp_path / "out")
    assert (tmp_path / "out/README.md").read_text().startswith("# \\<b\\>a\\|b\\</b\\> # \\_x\\_\n")


def test_a_failed_export_leaves_nothing(student, tmp_path):
    broken = stillhouse.create_model_card(student, model_config={"depth": 3})
    with pytest.raises(UserError, match="Missing from"):
        export(resolve(broken), tmp_path / "exports" / "out")
    assert not list(tmp_path.glob("exports/*"))
