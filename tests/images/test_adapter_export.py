"""An exported adapter gives our sample on the stock base, with all that LoRA changed beneath it."""

import shutil
from dataclasses import replace

import pytest
import torch
from stock_lora import command, levels_off, stock_sample
from support import SHORT, train

import stillhouse
from stillhouse.base.errors import UserError
from stillhouse.base.layout import CARD, WEIGHTS
from stillhouse.base.model_folders import LORA_FILE
from stillhouse.cards.references import resolve
from stillhouse.models.lora import Lora, stacked
from stillhouse.models.weights import write_weights

LORA = ["lora.rank=2", "lora.alpha=12", "optim.lr=3e-2"]
OTHER = ["lora.rank=3", "lora.alpha=9", "lora.target_modules=to_v,conv1", "optim.lr=3e-2"]
PROMPT = ["a red apple"]


@pytest.fixture
def tuned(brief, finished):
    return finished(*brief("flow", "sd"), *OTHER)


@pytest.fixture
def student(brief, finished, tuned):
    return finished(*brief("dmd", "sd"), f"teacher={tuned}", *LORA)


def test_stacked_adapters_add_up():
    def adapter(rank, *layers):
        shapes = {"A": (rank, 5), "B": (4, rank)}
        return {
            f"{layer}.lora_{side}.default.weight": torch.randn(shape)
            for layer in layers
            for side, shape in shapes.items()
        }

    first = Lora(2, 6.0, ("a", "b")), adapter(2, "a", "b")
    second = Lora(3, 1.0, ("b", "c")), adapter(3, "b", "c")
    base = [(f"{layer}.weight", torch.randn(4, 5)) for layer in "abcd"]
    lora, tensors = stacked([first, second])
    assert lora == Lora(5, 5.0, ("a", "b", "c"))
    in_turn = second[0].merged(first[0].merged(base, first[1]), second[1])
    torch.testing.assert_close(dict(lora.merged(base, tensors)), dict(in_turn))


def test_a_students_adapter_holds_its_lora_teachers_change(student, tmp_path, monkeypatch, caplog):
    command("export", student, out := tmp_path / "my adapter [1]", "--adapter-only")
    expected = stillhouse.load(student).generate(PROMPT)
    assert [path.name for path in out.rglob("*.safetensors")] == [LORA_FILE]
    assert levels_off(stock_sample(out, monkeypatch), expected[0]) < 0.6
    assert levels_off(stock_sample(out, monkeypatch, "load_lora"), expected[0]) > 2
    torch.testing.assert_close(stillhouse.load(out).generate(PROMPT), expected, atol=1e-3, rtol=0)
    assert "fits only" not in caplog.text
    for model in (out, student):
        with pytest.raises(UserError, match="would apply twice"):
            stillhouse.load(model, lora=out)
    stillhouse.load(resolve(out).base.card, lora=out)
    assert "is a few-step student's LoRA" in caplog.text

    command("export", student, whole := tmp_path / "whole")
    assert (whole / LORA_FILE).read_bytes()[-999:] == (out / LORA_FILE).read_bytes()[-999:]
    assert levels_off(stock_sample(whole, monkeypatch), expected[0]) < 0.6


@pytest.mark.slow
def test_the_teachers_change_outlives_the_teacher(brief, tuned, tmp_path, monkeypatch):
    teacher = shutil.copytree(tuned, tmp_path / "teacher")
    run = train(*brief("dmd", "sd"), f"teacher={teacher}", *LORA)
    shutil.rmtree(teacher)
    command("export", run, out := tmp_path / "out", "--adapter-only")
    assert (
        levels_off(stock_sample(out, monkeypatch), stillhouse.load(run).generate(PROMPT)[0]) < 0.6
    )


def test_a_merged_copy_of_the_teacher_is_traced_to_its_adapter(
    student, tmp_path, caplog, monkeypatch
):
    """The first release kept such copies."""
    monkeypatch.setenv("STILLHOUSE_DIR", str(student.parent.parent))
    saved, copy = resolve(student), tmp_path / "copy"
    write_weights(saved.base.tensors(), copy / WEIGHTS)
    replace(saved.base.card, checkpoint=str(copy / WEIGHTS), lora=None, base=None).save(copy / CARD)
    link = replace(saved.card.base, copy=str(copy))
    for rank, base in [(5, link), (2, replace(link, reference=str(tmp_path / "gone")))]:
        replace(saved.card, base=base).save(card := tmp_path / "old.yaml")
        command("export", card, tmp_path / str(rank), "--adapter-only")
        assert resolve(tmp_path / str(rank)).card.lora.rank == rank
        assert ("fits only" in caplog.text) == (rank == 2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["qwen", "wan"])
def test_adapters_of_transformers_load_in_stock_pipelines(
    brief, finished, tmp_path, monkeypatch, kind
):
    if kind == "qwen":
        flow, dmd = brief("flow", kind), brief("dmd", kind)
    else:
        both = ["dset=dummy", "dataset.height=32", "dataset.width=48", "dataset.latent_frames=2"]
        both += ["device=cpu", "optim.max_updates=2", "dataset.batch_size=2", "generate.every=null"]
        both += ["schedule.lr_scheduler=null"]
        flow = [*both, "continue_from=toy-wan", "sampler.steps=2"]
        dmd = [*both, "solver=dmd", "dmd.steps=[1000,600]", "dmd.interval=1"]
    teacher = finished(*flow, *LORA)
    for run in (teacher, finished(*dmd, f"teacher={teacher}", *LORA)):
        command("export", run, out := tmp_path / run.name, "--adapter-only")
        expected = stillhouse.load(run).generate(PROMPT)[0]
        assert levels_off(stock_sample(out, monkeypatch), expected) < 0.6
        assert levels_off(stock_sample(out, monkeypatch, "load_lora"), expected) > 2


@pytest.mark.slow
def test_an_adapter_is_exported_with_its_pipelines_scheduler(tmp_path, monkeypatch):
    argv = ["dset=dummy", "dataset.height=32", "dataset.width=32", "dataset.latent_frames=2"]
    argv += ["device=cpu", "optim.max_updates=2", "dataset.batch_size=2", "generate.every=null"]
    run = train(
        *argv, *LORA, "continue_from=toy-wan", "sampler.method=scheduler", "sampler.steps=4"
    )
    command("export", run, out := tmp_path / "out", "--adapter-only")
    assert "UniPCMultistepScheduler" in (out / "README.md").read_text()
    assert (
        levels_off(stock_sample(out, monkeypatch), stillhouse.load(run).generate(PROMPT)[0]) < 0.6
    )


def test_what_has_no_stock_adapter_is_refused(teacher, finished, tuned, tmp_path):
    own = finished(*SHORT, "lora.rank=2", f"continue_from={teacher}")
    cases = {"has no LoRA": [teacher], "No stock pipeline": [own], "Give one": [tuned, "--merge"]}
    for says, argv in cases.items():
        with pytest.raises(UserError, match=says):
            command("export", *argv, tmp_path / "out", "--adapter-only")
    assert not (tmp_path / "out").exists()
